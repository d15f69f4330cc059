// Mixes four boxes through a server: mix_example ADDRESS [OUTPUT_PATH]
// Writes the mixed points and then the soft labels to OUTPUT_PATH, as raw float32.

#include <pointmix/client.h>

#include <cstdlib>
#include <fstream>
#include <iostream>

int main(int argc, char** argv) try {
  if (argc < 2) {
    std::cerr << "usage: mix_example ADDRESS [OUTPUT_PATH]\n";
    return 2;
  }
  constexpr std::uint32_t kCloudCount = 4, kPointCount = 1000, kClassCount = 4;
  std::vector<float> points;
  std::vector<std::int64_t> labels;
  for (std::uint32_t cloud = 0; cloud < kCloudCount; ++cloud) {
    labels.push_back(cloud);
    // A 10 x 10 x 10 grid, stretched along x by a different factor for each cloud.
    for (std::uint32_t i = 0; i < kPointCount; ++i) {
      for (std::uint32_t value : {i / 100 * (cloud + 1), i / 10 % 10, i % 10}) {
        points.push_back(static_cast<float>(value));
      }
    }
  }

  pointmix::v1::MixRequest settings;
  settings.set_num_classes(kClassCount);
  settings.set_seed(7);
  settings.add_recipe()->mutable_patch_mix()->set_prob(1);
  settings.add_recipe()->mutable_scale();

  pointmix::Options options;
  if (const char* token = std::getenv("POINTMIX_TOKEN")) options.token = token;
  const pointmix::Client client(argv[1], options);
  const std::vector<std::uint32_t> sizes(kCloudCount, kPointCount);
  const pointmix::Batch<float> batch{points.data(), /*channels=*/3, sizes, labels.data()};
  const pointmix::Mixed<float> result = client.Mix(settings, batch, /*key=*/0);

  for (std::uint32_t cloud = 0; cloud < kCloudCount; ++cloud) {
    std::cout << "cloud " << cloud << ":";
    for (std::uint32_t class_index = 0; class_index < kClassCount; ++class_index) {
      std::cout << ' ' << result.labels[cloud * kClassCount + class_index];
    }
    std::cout << '\n';
  }
  if (argc > 2) {
    std::ofstream file;
    file.exceptions(std::ios::failbit | std::ios::badbit);
    file.open(argv[2], std::ios::binary);
    for (const std::vector<float>* values : {&result.points, &result.labels}) {
      file.write(reinterpret_cast<const char*>(values->data()), values->size() * sizeof(float));
    }
    file.close();
  }
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
