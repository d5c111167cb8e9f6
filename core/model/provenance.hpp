// The processing that a stream has undergone. It is the `processing` field of caps and sidecars, and each
// key is a field of a NIfTI file's fUSI-BIDS sidecar.
#pragma once

#include <map>
#include <string>
#include <variant>

namespace sono {

// Keys with text values.
constexpr const char* kBeamformingMethod = "BeamformingMethod";
constexpr const char* kActivationMeasure = "ActivationMeasure";  // kPercentChange or kStimulusCorrelation
constexpr const char* kPercentChange = "percent change";
constexpr const char* kStimulusCorrelation = "stimulus correlation";
// Present if a reader assumed frame times. Names the properties that would define them.
constexpr const char* kAssumedTiming = "SonoAssumedTiming";

// Keys with lists, whose items are joined by "; ".
constexpr const char* kClutterFilters = "ClutterFilters";
// Properties that changed while playing: "sonodas f-number=2; sonosvd tissue-rank=3".
constexpr const char* kChangedSettings = "SonoChangedSettings";

// Keys with numbers, absent when unknown. Durations and strides are in seconds; a stride is the time between
// the starts of consecutive windows.
constexpr const char* kClutterWindowDuration = "ClutterFilterWindowDuration";
constexpr const char* kClutterWindowStride = "ClutterFilterWindowStride";
constexpr const char* kPowerIntegrationDuration = "PowerDopplerIntegrationDuration";
constexpr const char* kPowerIntegrationStride = "PowerDopplerIntegrationStride";
constexpr const char* kVelocityLag = "VelocityEstimationLag";  // frames
constexpr const char* kNyquistVelocity = "NyquistVelocity";    // m/s

struct Provenance {
  using Fields = std::map<std::string, std::variant<double, std::string>>;

  Fields upstream;  // from the input caps or file; it may change while a stage keeps its state
  Fields added;     // by the stage that produces the stream

  // Returns both sets of fields. A value in `added` replaces the upstream value, or extends it for a list.
  Fields merge() const;
  // Adds `item` to the list under `key` in `added`.
  void append(const char* key, const std::string& item);
  bool operator==(const Provenance& other) const { return merge() == other.merge(); }

  // Returns the merged value under `key`, or T{} if there is no value of that type.
  template <class T>
  T get(const char* key) const {
    Fields fields = merge();
    const T* value = std::get_if<T>(&fields[key]);
    return value ? *value : T{};
  }
};

}  // namespace sono
