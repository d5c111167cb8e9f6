#include "core/stages/labels.hpp"

namespace sono {

Stream clutter_filtered(Stream stream, const std::string& filter) {
  Provenance& provenance = stream.provenance;
  provenance.append(kClutterFilters, filter);
  if (const double frame_rate = stream.acquisition.frame_rate; frame_rate > 0)
    provenance.added[kClutterWindowDuration] = static_cast<double>(stream.size("frame")) / frame_rate;
  if (stream.rate > 0) provenance.added[kClutterWindowStride] = 1 / stream.rate;
  return stream;
}

}  // namespace sono
