// Reads and writes the "layout" field of an acquisition's JSON.
#pragma once

#include "core/base/json.hpp"
#include "core/model/raw_layout.hpp"

namespace sono {

RawLayout read_layout(const JsonField& field);
Json to_json(const RawLayout& layout);

}  // namespace sono
