// Readers for the objects within USTB's channel_data and beamformed_data.
#pragma once

#include "core/io/arrays/hdf5.hpp"
#include "core/model/stream.hpp"

namespace sono::uff {

// An array of objects has the children NAME_0001 and so on. A single object is not wrapped.
std::vector<h5::Node> list_items(const h5::Node& node);
// Joins the lines of a cell array with "; ".
std::string read_text(const h5::Node& node);
Vec3 read_direction(const h5::Node& point);
Vec3 read_position(const h5::Node& point);

// Time 0 is when the wave passes the origin.
std::vector<Transmit> read_waves(const h5::Node& sequence, const Acquisition& acquisition,
                                 double initial_time, std::vector<std::string>& warnings);

// Returns an irregular scan as a list of points, and nullopt if `scan` has no positions.
std::optional<Grid> read_scan(const h5::Node& scan);

}  // namespace sono::uff
