#include "pointmix/tensors.h"

#include <algorithm>
#include <limits>
#include <string>

#ifdef __BYTE_ORDER__
static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensors are little-endian on the wire");
#endif

namespace pointmix {
namespace {

constexpr v1::Tensor::Type GetTensorType(float) { return v1::Tensor::TYPE_FLOAT32; }
constexpr v1::Tensor::Type GetTensorType(double) { return v1::Tensor::TYPE_FLOAT64; }
constexpr v1::Tensor::Type GetTensorType(std::int32_t) { return v1::Tensor::TYPE_INT32; }
constexpr v1::Tensor::Type GetTensorType(std::int64_t) { return v1::Tensor::TYPE_INT64; }
constexpr v1::Tensor::Type GetTensorType(std::uint8_t) { return v1::Tensor::TYPE_BOOL; }

// Returns the size of `data` that the tensor's shape implies. Throws if it is too large.
std::size_t ComputeByteSize(const v1::Tensor& tensor, std::size_t element_bytes) {
  constexpr std::uint64_t kMaxBytes = std::numeric_limits<std::int32_t>::max();  // protobuf's limit
  std::uint64_t bytes = element_bytes;
  for (std::uint64_t extent : tensor.shape()) {
    if (bytes != 0 && extent > kMaxBytes / bytes) {
      throw Error(grpc::INVALID_ARGUMENT,
                  "a tensor's shape needs over 2 GiB; send smaller batches");
    }
    bytes *= extent;
  }
  return bytes;
}

}  // namespace

template <typename T>
v1::Tensor TensorFromBuffer(const T* data, const std::vector<std::uint64_t>& shape) {
  v1::Tensor tensor;
  tensor.set_type(GetTensorType(T{}));
  tensor.mutable_shape()->Add(shape.begin(), shape.end());
  if (const std::size_t bytes = ComputeByteSize(tensor, sizeof(T))) {
    if (data == nullptr) throw Error(grpc::INVALID_ARGUMENT, "a buffer is null; set its pointer");
    tensor.mutable_data()->assign(reinterpret_cast<const char*>(data), bytes);
  }
  return tensor;
}

template <typename T>
std::vector<T> VectorFromTensor(const v1::Tensor& tensor) {
  const std::string& data = tensor.data();
  if (tensor.type() != GetTensorType(T{}) || data.size() != ComputeByteSize(tensor, sizeof(T))) {
    throw Error(grpc::INVALID_ARGUMENT,
                "a tensor has " + std::to_string(data.size()) + " bytes of " +
                    v1::Tensor::Type_Name(tensor.type()) + ", which does not match its shape as " +
                    v1::Tensor::Type_Name(GetTensorType(T{})) +
                    "; read it as the type given in pointmix.proto");
  }
  std::vector<T> values(data.size() / sizeof(T));
  std::copy(data.begin(), data.end(), reinterpret_cast<char*>(values.data()));
  return values;
}

#define POINTMIX_INSTANTIATE(T)                                                       \
  template v1::Tensor TensorFromBuffer(const T*, const std::vector<std::uint64_t>&); \
  template std::vector<T> VectorFromTensor(const v1::Tensor&)
POINTMIX_INSTANTIATE(float);
POINTMIX_INSTANTIATE(double);
POINTMIX_INSTANTIATE(std::int32_t);
POINTMIX_INSTANTIATE(std::int64_t);
POINTMIX_INSTANTIATE(std::uint8_t);

}  // namespace pointmix
