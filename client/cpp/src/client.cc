#include "pointmix/client.h"

#include <grpcpp/grpcpp.h>

#include <algorithm>
#include <fstream>
#include <mutex>
#include <numeric>
#include <random>
#include <regex>
#include <sstream>
#include <thread>
#include <utility>

#include "pointmix_proto/v1/pointmix.grpc.pb.h"
#include "target_selector.h"

namespace pointmix {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Stub = v1::MixService::Stub;

constexpr std::chrono::milliseconds kInitialRetryTimeout = 3s;  // until a server has responded
constexpr std::chrono::milliseconds kInitialBackoff = 10ms;
constexpr std::chrono::milliseconds kMaxBackoff = 500ms;
constexpr int kMaxReplyBytes = 1'610'612'736;  // the server's limit, 1.5 GiB

// A host that freezes or loses power does not close its connections. Keepalive pings detect that,
// and the call fails over. gRPC's own threads answer them, so a slow or overloaded server passes,
// keeps the call for its whole timeout, and no request is sent twice.
constexpr int kMinPingTimeoutMs = 150;  // above ordinary round-trip and scheduling delays
constexpr int kMaxPingTimeoutMs = 20'000;
constexpr int kMaxConnectTimeoutMs = 2000;
constexpr int kMaxAttemptsPerTimeout = 4;
// gRPC sends no ping for 1 s after another, unless data arrives. With a shorter timeout than this,
// the pings of its bandwidth-delay product (BDP) probe would delay the keepalive ping too long.
constexpr int kMinBdpProbeTimeoutSeconds = 4;

void CheckArgument(bool condition, const std::string& message) {
  if (!condition) throw Error(grpc::INVALID_ARGUMENT, message);
}

std::string ReadPem(const std::string& path) {
  if (path.empty()) return {};
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  CheckArgument(!text.str().empty(),
                "tls: " + path + " is missing or empty; pass a PEM file's path");
  return text.str();
}

std::shared_ptr<grpc::ChannelCredentials> CreateCredentials(const std::optional<Tls>& tls) {
  if (!tls) return grpc::InsecureChannelCredentials();
  CheckArgument(tls->cert.empty() == tls->key.empty(), "tls: set both cert and key, or neither");
  return grpc::SslCredentials({ReadPem(tls->ca), ReadPem(tls->key), ReadPem(tls->cert)});
}

// Returns whether `target` is a Unix socket, a loopback IP address or `localhost`. Other host names
// are not resolved, because their DNS records can change.
bool IsLocalTarget(const std::string& target) {
  static const std::regex local_pattern(
      "unix:.*|(dns:///|ipv4:|ipv6:)?"
      R"((localhost|127(\.(25[0-5]|2[0-4]\d|1?\d?\d)){3}|\[::1\]):\d+)");
  return std::regex_match(target, local_pattern);
}

// Returns whether `target` is local or an IP address. A DNS name may have many replicas.
bool IsSingleAddress(const std::string& target) {
  static const std::regex ip_pattern(R"((dns:///|ipv4:|ipv6:)?([0-9.]+|\[.*\]):\d+)");
  return IsLocalTarget(target) || std::regex_match(target, ip_pattern);
}

std::vector<std::string> ParseTargets(const std::string& address) {
  std::vector<std::string> targets;
  std::istringstream parts(address + ",");
  for (std::string part; std::getline(parts, part, ',');) {
    std::string& target = targets.emplace_back();
    std::istringstream(part) >> target;
    CheckArgument(!std::regex_match(target, std::regex("|https?://.*")),
                  "address must be 'host:port', a comma-separated list of those, or "
                  "'dns:///name:port'; got '" + address + "'");
  }
  return targets;
}

// gRPC reports some broken connections as CANCELLED or UNKNOWN. A pointmix server sends neither.
bool IsRetryable(grpc::StatusCode code) {
  return code == grpc::UNAVAILABLE || code == grpc::CANCELLED || code == grpc::UNKNOWN;
}

// Each replica, up to `kMaxAttemptsPerTimeout`, gets an equal part of `timeout` before it counts as
// frozen. Half of it is for the ping's response, and half for the two keepalive intervals that gRPC
// may wait before it sends the ping.
grpc::ChannelArguments CreateChannelArguments(const std::vector<std::string>& targets,
                                              std::chrono::milliseconds timeout) {
  int attempt_count = kMaxAttemptsPerTimeout;
  if (std::all_of(targets.begin(), targets.end(), IsSingleAddress)) {
    attempt_count = std::min(static_cast<int>(targets.size()), attempt_count);
  }
  int ping_timeout_ms = kMaxPingTimeoutMs;  // one server: abandoning an attempt gains nothing
  if (attempt_count > 1) {
    ping_timeout_ms = std::clamp(static_cast<int>(timeout.count()) / (2 * attempt_count),
                                 kMinPingTimeoutMs, kMaxPingTimeoutMs);
  }
  const bool has_bdp_probe = attempt_count == 1 || timeout >= kMinBdpProbeTimeoutSeconds * 1s;
  // Within one target, gRPC uses only connected replicas, so no call waits for a frozen one.
  const int connect_timeout_ms = targets.size() > 1 ? 2 * ping_timeout_ms : kMaxConnectTimeoutMs;

  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxReplyBytes);
  arguments.SetLoadBalancingPolicyName("round_robin");
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);  // `http_proxy` would apply even to loopback
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);     // gRPC's retries stop silently above 256 KiB
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS,  // despite its name, the connect timeout
                   std::min(connect_timeout_ms, kMaxConnectTimeoutMs));
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, ping_timeout_ms / 2);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, ping_timeout_ms);
  arguments.SetInt("grpc.http2.ping_timeout_ms", ping_timeout_ms);  // only in newer gRPC
  arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, has_bdp_probe);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  return arguments;
}

v1::Tensor TensorFromPointValues(const std::string& name, const PointValues& values,
                                 std::uint64_t point_count) {
  CheckArgument(values.size == point_count,
                name + " has " + std::to_string(values.size) + " values, but the clouds have " +
                    std::to_string(point_count) + " points; pass one integer for each point");
  return TensorFromBuffer(values.data, {point_count});
}

}  // namespace

class Client::ServerPool {
 public:
  template <typename Request, typename Response>
  using Method = grpc::Status (Stub::*)(grpc::ClientContext*, const Request&, Response*);

  ServerPool(const std::string& address, const Options& options)
      : address_(address),
        targets_(ParseTargets(address)),
        token_(options.token),
        timeout_(options.timeout),
        selector_(targets_.size()) {
    CheckArgument(timeout_ > 0ms && timeout_ <= 24h, "timeout must be from 1 ms to 24 h");
    const auto is_printable = [](char character) { return character > ' ' && character <= '~'; };
    CheckArgument(std::all_of(token_.begin(), token_.end(), is_printable),
                  "token must be printable ASCII; strip spaces and newlines");
    const auto credentials = CreateCredentials(options.tls);
    const auto arguments = CreateChannelArguments(targets_, timeout_);
    for (const std::string& target : targets_) {
      CheckArgument(token_.empty() || options.tls || IsLocalTarget(target),
                    "the token would be sent unencrypted to " + target +
                        "; set tls, or send no token");
      stubs_.push_back(
          v1::MixService::NewStub(grpc::CreateCustomChannel(target, credentials, arguments)));
    }
  }

  template <typename Request, typename Response>
  Response Call(Method<Request, Response> method, const Request& request) {
    const auto deadline = Clock::now() + timeout_;
    return CallWithRetries(method, request, GetIdentity(deadline), deadline, deadline);
  }

 private:
  // Returns "VERSION/BUNDLE" of the first server that responded.
  std::string GetIdentity(Clock::time_point deadline) {
    if (std::lock_guard lock(mutex_); !identity_.empty()) return identity_;
    const auto retry_deadline = std::min(deadline, Clock::now() + kInitialRetryTimeout);
    const auto description =
        CallWithRetries(&Stub::Describe, v1::DescribeRequest(), "", deadline, retry_deadline);
    std::lock_guard lock(mutex_);
    if (identity_.empty()) identity_ = description.version() + "/" + description.bundle();
    return identity_;
  }

  // Calls are idempotent, so retrying is safe. `deadline` bounds each attempt. No new round of
  // attempts starts after `retry_deadline`, except the second: a frozen replica behind a DNS name
  // can use up that time in the first.
  template <typename Request, typename Response>
  Response CallWithRetries(Method<Request, Response> method, const Request& request,
                           const std::string& expected_identity, Clock::time_point deadline,
                           Clock::time_point retry_deadline) {
    const std::vector<std::size_t> target_indices = selector_.SelectOrder();
    for (auto backoff = kInitialBackoff;; backoff = std::min(2 * backoff, kMaxBackoff)) {
      grpc::Status status;
      for (const std::size_t target_index : target_indices) {
        const auto start_time = Clock::now();
        grpc::ClientContext context;
        context.set_deadline(std::chrono::system_clock::now() +
                             std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()));
        if (!token_.empty()) context.AddMetadata("authorization", "Bearer " + token_);
        if (!expected_identity.empty()) context.AddMetadata("pointmix-expect", expected_identity);
        context.AddMetadata("pointmix-bytes", std::to_string(request.ByteSizeLong()));
        Response response;
        status = (*stubs_[target_index].*method)(&context, request, &response);
        if (status.ok()) return response;
        if (IsRetryable(status.error_code()) || status.error_code() == grpc::DEADLINE_EXCEEDED) {
          selector_.RecordFailure(target_index, start_time);
        }
        if (status.error_code() == grpc::DEADLINE_EXCEEDED) {
          throw Error(status.error_code(), address_ + " did not respond within " +
                                               std::to_string(timeout_.count()) +
                                               " ms; raise timeout, or send smaller batches");
        }
        if (!IsRetryable(status.error_code())) {
          throw Error(status.error_code(), status.error_message());
        }
      }
      const bool is_first_round = backoff == kInitialBackoff;
      if (Clock::now() + backoff > (is_first_round ? deadline : retry_deadline)) {
        throw Error(grpc::UNAVAILABLE, "no server at " + address_ +
                                           " accepted the call; is `pointmix serve` running? (" +
                                           status.error_message() + ")");
      }
      std::this_thread::sleep_for(backoff);
    }
  }

  const std::string address_;
  const std::vector<std::string> targets_;
  const std::string token_;
  const std::chrono::milliseconds timeout_;
  std::vector<std::unique_ptr<Stub>> stubs_;
  TargetSelector selector_;
  std::mutex mutex_;
  std::string identity_;
};

Client::Client(const std::string& address, const Options& options)
    : server_pool_(std::make_shared<ServerPool>(address, options)) {}

v1::MixResponse Client::Mix(const v1::MixRequest& request) const {
  return server_pool_->Call(&Stub::Mix, request);
}

v1::AnalyzeResponse Client::Analyze(const v1::AnalyzeRequest& request) const {
  return server_pool_->Call(&Stub::Analyze, request);
}

v1::DescribeResponse Client::Describe() const {
  return server_pool_->Call(&Stub::Describe, v1::DescribeRequest());
}

template <typename T>
Mixed<T> Client::Mix(v1::MixRequest settings, const Batch<T>& batch, std::uint64_t key) const {
  const auto point_count =
      std::accumulate(batch.sizes.begin(), batch.sizes.end(), std::uint64_t{0});
  v1::Clouds& clouds = *settings.mutable_clouds();
  *clouds.mutable_points() = TensorFromBuffer(batch.points, {point_count, batch.channels});
  *clouds.mutable_sizes() = {batch.sizes.begin(), batch.sizes.end()};
  settings.clear_labels();
  settings.clear_point_labels();
  settings.clear_instance_ids();
  if (batch.labels) {
    *settings.mutable_labels() = TensorFromBuffer(batch.labels, {batch.sizes.size()});
  }
  if (batch.point_labels) {
    *settings.mutable_point_labels() =
        TensorFromPointValues("point_labels", *batch.point_labels, point_count);
  }
  if (batch.instance_ids) {
    *settings.mutable_instance_ids() =
        TensorFromPointValues("instance_ids", *batch.instance_ids, point_count);
  }
  settings.set_key(key);
  const v1::MixResponse response = Mix(settings);
  Mixed<T> result;
  result.points = VectorFromTensor<T>(response.clouds().points());
  result.sizes.assign(response.clouds().sizes().begin(), response.clouds().sizes().end());
  result.source_cloud = VectorFromTensor<std::int32_t>(response.source_cloud());
  result.source_point = VectorFromTensor<std::int32_t>(response.source_point());
  result.mixed = VectorFromTensor<std::uint8_t>(response.mixed());
  if (batch.labels) result.labels = VectorFromTensor<float>(response.labels());
  if (batch.point_labels) {
    result.point_labels = VectorFromTensor<std::int64_t>(response.point_labels());
  }
  if (batch.instance_ids) {
    result.instance_ids = VectorFromTensor<std::int64_t>(response.instance_ids());
  }
  return result;
}

template Mixed<float> Client::Mix(v1::MixRequest, const Batch<float>&, std::uint64_t) const;
template Mixed<double> Client::Mix(v1::MixRequest, const Batch<double>&, std::uint64_t) const;

}  // namespace pointmix
