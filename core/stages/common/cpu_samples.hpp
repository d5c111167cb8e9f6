// Dispatches CPU kernels on the scalar type of channel data.
#pragma once

#include "core/model/stream.hpp"

namespace sono {

// Calls `body` with `data` cast to a pointer to its scalar type. A complex value is two scalars.
template <class Body>
void visit_scalars(DataType type, const void* data, const Body& body) {
  if (type == DataType::int16 || type == DataType::complex_int16)
    return body(static_cast<const int16_t*>(data));
  body(static_cast<const float*>(data));
}

}  // namespace sono
