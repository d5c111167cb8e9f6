// The elements that convert the recording of one sono:// URI to video.
#pragma once

#include <atomic>
#include <map>

#include "plugins/base/error_policy.hpp"
#include "plugins/player/uri.hpp"

namespace sono {

class Chain {
 public:
  // Creates the elements and sets the parameters of `uri` on them. Throws if a parameter is invalid.
  explicit Chain(Uri uri);
  Chain(const Chain&) = delete;
  Chain& operator=(const Chain&) = delete;

  // Adds the elements to `bin` and returns the video source pad. The chain must exist while they run.
  GstPad* add_to(GstBin* bin);
  void remove_from(GstBin* bin);

 private:
  GstElement* add_element(const char* factory, const char* name,
                          const std::vector<Uri::Parameter>& settings = {});
  void add_filter(const std::string& filter);
  void apply_parameter(const Uri::Parameter& parameter);
  std::string list_parameters() const;
  void connect_source(const GstCaps* caps);
  GstPadProbeReturn probe_source(GstPadProbeInfo* info);
  GstPadProbeReturn apply_speed(GstPad* pad, GstPadProbeInfo* info);

  std::string mode_;                                    // empty if the URI sets no mode
  double speed_ = 0;                                    // 0: derived from the picture rate
  std::atomic<double> segment_speed_ = 1;               // the speed of the current segment
  std::vector<GstPtr<GstElement>> elements_;            // upstream first; the background branch is last
  std::map<GstElement*, std::string> parameter_names_;  // the last URI parameter set on each element
  GstElement* das_successor_ = nullptr;
  GstElement* renderer_ = nullptr;
  GstElement* background_ = nullptr;  // renders the B-mode background with mode=color
  bool has_failed_ = false;           // accessed only by the streaming thread
};

}  // namespace sono
