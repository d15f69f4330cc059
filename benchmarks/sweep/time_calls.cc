// Prints the median seconds of a PatchMix call: time_calls ADDRESS FILE CLOUDS POINTS CALLS
// FILE holds the clouds as raw float32.

#include <pointmix/client.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <iostream>

int main(int argc, char** argv) {
  if (argc != 6) return 2;
  const std::vector<std::uint32_t> sizes(std::stoul(argv[3]), std::stoul(argv[4]));
  const std::vector<std::int64_t> labels(sizes.size());
  std::vector<float> points(sizes.size() * sizes[0] * 3);
  std::ifstream file(argv[2], std::ios::binary);
  if (!file.read(reinterpret_cast<char*>(points.data()), points.size() * sizeof(float))) return 1;

  pointmix::v1::MixRequest settings;
  settings.set_num_classes(40);
  settings.add_recipe()->mutable_patch_mix()->set_prob(1);
  const pointmix::Client client(argv[1]);
  const pointmix::Batch<float> batch{points.data(), /*channels=*/3, sizes, labels.data()};
  std::vector<double> seconds(std::stoul(argv[5]));
  for (std::size_t call = 0; call < seconds.size(); ++call) {
    const auto start = std::chrono::steady_clock::now();
    client.Mix(settings, batch, /*key=*/call);
    seconds[call] = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  std::sort(seconds.begin(), seconds.end());
  std::cout << seconds[seconds.size() / 2] << '\n';
}
