// Conversion of plain buffers to and from `Tensor` messages.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "pointmix/error.h"
#include "pointmix_proto/v1/pointmix.pb.h"

namespace pointmix {

// T is float, double, int32_t, int64_t, or uint8_t for BOOL.

// Copies the row-major array of `shape` at `data`.
template <typename T>
v1::Tensor TensorFromBuffer(const T* data, const std::vector<std::uint64_t>& shape);

// Copies the elements. Throws if their type is not T, or their count does not match the shape.
template <typename T>
std::vector<T> VectorFromTensor(const v1::Tensor& tensor);

}  // namespace pointmix
