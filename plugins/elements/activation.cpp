#include "core/stages/activation/activation.hpp"

#include "plugins/base/filter.hpp"
#include "plugins/elements/plugin.hpp"

namespace sono {
namespace {

const bool is_registered = add_element([](GstPlugin* plugin) {
  using S = Activation::Settings;
  constexpr double kMaxSeconds = 1e7;
  return register_filter<Activation>(
      plugin,
      {"sonoactivation",
       "Activation",
       "Percent change of power maps from a baseline, or their correlation with a stimulus",
       {Kind::power},
       {Kind::activation}},
      {choice("mode", &S::mode, "ActivationMode", {"change", "correlation"},
              "The output: percent change from the baseline, or correlation with the stimulus"),
       number("baseline", &S::baseline, 0, kMaxSeconds, "Duration of the baseline average, in seconds"),
       number("baseline-start", &S::baseline_start, 0, kMaxSeconds,
              "Start time of the baseline in seconds; setting it while playing starts a new baseline"),
       text("stimulus", &S::stimulus, "Intervals in which the stimulus is on, in seconds: ON:OFF,ON:OFF"),
       number("stimulus-period", &S::stimulus_period, 0, kMaxSeconds,
              "Repetition period of the stimulus in seconds; 0: no repetition"),
       number("stimulus-level", &S::stimulus_level, -1e9, 1e9,
              "Offset added to the stimulus; vary it while playing for an arbitrary time course"),
       number("response-delay", &S::response_delay, 0, kMaxSeconds,
              "Delay of the haemodynamic response after the stimulus, in seconds"),
       number("memory", &S::memory, 0, kMaxSeconds,
              "Time constant of the correlation's exponential weighting in seconds; 0: equal weights"),
       number("power-threshold", &S::power_threshold, 0, 300,
              "Output is 0 where the baseline is more than this many dB below its peak; 0: no threshold"),
       text("regions", &S::regions,
            "Boxes in mm whose mean values are posted for each map: x=-2:0,z=3:5;x=1:2,z=3:5"),
       flag("prompt", &S::prompt, "Wait for the GPU, so that region means are posted without delay")});
});

}  // namespace
}  // namespace sono
