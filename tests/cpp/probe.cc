// probe ADDRESS TIMEOUT_MS TOKEN CA CERT KEY DIRECTORY
// Reads a MixRequest with float64 clouds from DIRECTORY/request, and sends its arrays as plain
// buffers from four threads that share a client. Thread t uses key t and writes DIRECTORY/t.
// On failure, the exit code is the gRPC status code.

#include <pointmix/client.h>

#include <fstream>
#include <future>
#include <iostream>

template <typename... Vectors>
void WriteVectors(const std::string& path, const Vectors&... vectors) {
  std::ofstream file(path, std::ios::binary);
  (file.write(reinterpret_cast<const char*>(vectors.data()), vectors.size() * sizeof(vectors[0])),
   ...);
}

// Returns the values of an INT32 tensor, or none if it is unset.
std::vector<std::int64_t> ReadIntegers(const pointmix::v1::Tensor& tensor) {
  if (tensor.shape().empty()) return {};
  const auto values = pointmix::VectorFromTensor<std::int32_t>(tensor);
  return {values.begin(), values.end()};
}

int main(int, char** argv) try {
  pointmix::Options options{std::chrono::milliseconds(std::stoi(argv[2])), argv[3], {}};
  if (*argv[4]) options.tls = {argv[4], argv[5], argv[6]};
  const pointmix::Client client(argv[1], options);

  const std::string directory = argv[7];
  std::ifstream file(directory + "/request", std::ios::binary);
  pointmix::v1::MixRequest request;
  if (!request.ParseFromIstream(&file)) return 100;
  const auto& clouds = request.clouds();
  const auto points = pointmix::VectorFromTensor<double>(clouds.points());
  const auto labels = ReadIntegers(request.labels());
  const auto point_labels = ReadIntegers(request.point_labels());
  const auto instance_ids = ReadIntegers(request.instance_ids());
  pointmix::Batch<double> batch{points.data(),
                                static_cast<std::uint32_t>(clouds.points().shape(1)),
                                {clouds.sizes().begin(), clouds.sizes().end()},
                                request.has_labels() ? labels.data() : nullptr};
  if (request.has_point_labels()) batch.point_labels = point_labels;
  if (request.has_instance_ids()) batch.instance_ids = {instance_ids.data(), instance_ids.size()};
  std::vector<std::future<void>> calls;
  for (int key = 0; key < 4; ++key) {
    calls.push_back(std::async(std::launch::async, [&, key] {
      const auto result = client.Mix(request, batch, key);
      WriteVectors(directory + "/" + std::to_string(key), result.points, result.labels,
                   result.source_cloud, result.source_point, result.mixed, result.sizes,
                   result.point_labels, result.instance_ids);
    }));
  }
  for (auto& call : calls) call.get();

  pointmix::v1::AnalyzeRequest analyze_request;
  *analyze_request.mutable_clouds() = clouds;
  const auto scores = pointmix::VectorFromTensor<float>(client.Analyze(analyze_request).scores());
  WriteVectors(directory + "/scores", scores);
  std::cout << client.Describe().bundle();
} catch (const pointmix::Error& error) {
  std::cerr << error.what();
  return error.code();
}
