// The C++ client of pointmix. Dimensions: B clouds, P points in total, D channels, C classes.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "pointmix/error.h"
#include "pointmix/tensors.h"
#include "pointmix_proto/v1/pointmix.pb.h"

namespace pointmix {

// Paths of PEM files. Without `ca`, the system's certificate authorities are trusted. `cert` and
// `key` are the client's certificate and private key, for mutual TLS.
struct Tls {
  std::string ca, cert, key;
};

struct Options {
  // Timeout of one call, retries included, from 1 ms to 24 h.
  std::chrono::milliseconds timeout = std::chrono::seconds(120);
  // Bearer token. Sending it to an address other than loopback requires `tls`.
  std::string token;
  // Without it, connections are unencrypted.
  std::optional<Tls> tls;
};

// A view of one integer for each point of a batch. The caller keeps ownership of the buffer.
struct PointValues {
  PointValues(const std::int64_t* values, std::size_t count) : data(values), size(count) {}
  PointValues(const std::vector<std::int64_t>& values) : data(values.data()), size(values.size()) {}
  PointValues(const std::vector<std::int64_t>&&) = delete;  // the view would dangle

  const std::int64_t* data;
  std::size_t size;
};

// Concatenated input clouds. The caller keeps ownership of the buffers. T is float or double.
template <typename T>
struct Batch {
  const T* points = nullptr;             // (P, D), x, y and z first
  std::uint32_t channels = 3;            // D
  std::vector<std::uint32_t> sizes;      // (B) point counts, which sum to P
  const std::int64_t* labels = nullptr;  // (B) class indices; null if the clouds have no class
  // (P) each point's semantic or part label
  std::optional<PointValues> point_labels = std::nullopt;
  // (P) each point's instance within its cloud; negative for none
  std::optional<PointValues> instance_ids = std::nullopt;
};

// A mixed batch. Row i is built on input cloud i. Output point p comes from point
// `source_point[p]` of input cloud `source_cloud[p]`. Mix3D, PolarMix and LaserMix change the
// size of a row, so split the (P) vectors by `sizes`. Labels that the batch lacks are empty.
template <typename T>
struct Mixed {
  std::vector<T> points;                   // (P, D)
  std::vector<std::uint32_t> sizes;        // (B)
  std::vector<float> labels;               // (B, C); rows sum to 1
  std::vector<std::int32_t> source_cloud;  // (P)
  std::vector<std::int32_t> source_point;  // (P)
  std::vector<std::uint8_t> mixed;         // (B), 0 or 1
  std::vector<std::int64_t> point_labels;  // (P)
  std::vector<std::int64_t> instance_ids;  // (P), distinct for each source of a row
};

// Thread-safe, and copies share their connections. Failures are thrown as `Error`.
//
// Calls are distributed round-robin, and retried while the servers are UNAVAILABLE: until the
// timeout, or for 3 s if no server has ever responded. A call to a frozen replica is retried on
// another within half the timeout. A server whose version or bundle differs from that of the first
// server to respond returns FAILED_PRECONDITION.
class Client {
 public:
  // `address` is "host:port", a comma-separated list of those, or "dns:///name:port".
  explicit Client(const std::string& address, const Options& options = {});

  // `settings` holds the recipe, num_classes, seed and any other field of a request that `batch`
  // does not replace. The same `key` gives the same mix again, so give each batch a unique key.
  template <typename T>
  Mixed<T> Mix(v1::MixRequest settings, const Batch<T>& batch, std::uint64_t key) const;

  // The RPCs of pointmix.proto, with their protobuf messages.
  v1::MixResponse Mix(const v1::MixRequest& request) const;
  v1::AnalyzeResponse Analyze(const v1::AnalyzeRequest& request) const;
  v1::DescribeResponse Describe() const;

 private:
  class ServerPool;
  std::shared_ptr<ServerPool> server_pool_;
};

}  // namespace pointmix
