// The keys and fields of the two kinds of sidecar. docs/guides/export.md lists them.
#pragma once

#include "core/base/json.hpp"
#include "core/io/writers/frame_times.hpp"

namespace sono {

// The name of one JSON field in each kind of sidecar.
struct SidecarKey {
  const char *bids, *plain;
};

// Maps a stage's reports to a sidecar object that has one list per column and one list item per report.
struct ReportTable {
  struct Column {
    const char* field_name;  // in the Report
    SidecarKey key;
  };
  const char* report_name;
  SidecarKey key;
  std::vector<Column> columns;
};
extern const std::vector<ReportTable> kReportTables;

struct SidecarSchema {
  // Returns the fields whose changes during a recording are listed in the sidecar.
  Json (*get_fields)(const Stream& stream);
  // Adds the fields that are taken only from the first full ensemble.
  void (*add_stream)(Json& json, const Stream& stream);
  // Adds all timing fields except the list of irregular onsets.
  void (*add_timing)(Json& json, const Stream& stream, const FrameTimes& times);

  const char* SidecarKey::* key_member;

  const char* get_key(const SidecarKey& key) const { return key.*key_member; }
};

extern const SidecarSchema kBidsSchema;   // NIfTI
extern const SidecarSchema kPlainSchema;  // .npy and UFF

}  // namespace sono
