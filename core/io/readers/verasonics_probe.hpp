// The probe of a Verasonics workspace, and how its elements are wired to the columns of RcvData.
#pragma once

#include "core/io/arrays/mat_file.hpp"

namespace sono::verasonics {

class Probe {
 public:
  Probe(MatFile& settings, double sound_speed);

  // Returns one value per element from `field` of a TX or Receive `entry`. Older files with a multiplexer
  // list only the elements of the aperture; the other elements get 0.
  std::vector<double> read_element_values(const MatStruct& entry, const char* field,
                                          double default_value) const;
  // Returns the element index of each column, or -1 for an unused column.
  std::vector<int> read_channel_map(const MatStruct& receive, int64_t column_count) const;
  // The highest column that an element is wired to.
  int64_t count_columns() const;
  // Whether the workspace has only pin numbers, for a connector whose adapter reorders the pins.
  bool has_unknown_wiring() const;

  double frequency = 0;
  double bandwidth = 0;
  double lens_delay = 0;
  double element_width = 0;
  std::vector<Element> elements;

 private:
  void add_element_lines(double element_length);
  // Returns the 1-based column of each element, or 0 for an unconnected element.
  std::vector<double> read_columns(const MatStruct& entry) const;

  MatStruct trans_;
  std::vector<double> pin_columns_;  // UTA.TransConnector
  std::vector<double> wiring_;       // the column of each element, without a multiplexer
  std::vector<double> apertures_;    // the column of each element, for each multiplexer aperture
  bool has_only_pins_ = false;
};

}  // namespace sono::verasonics
