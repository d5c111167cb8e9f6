#include "core/base/error.hpp"
#include "core/sim/simulator.hpp"
#include "plugins/base/source.hpp"
#include "plugins/elements/plugin.hpp"

namespace sono {
namespace {

using S = Simulator::Settings;

// Converts a pointer to a member of SceneSettings to one of the derived struct S.
template <class T>
T S::* upcast(T SceneSettings::* member) {
  return member;
}

void get_truth(const std::any& settings, GValue* value) try {
  g_value_set_string(value, make_ground_truth_json(std::any_cast<const S&>(settings)).c_str());
} catch (const Error&) {
  g_value_set_string(value, nullptr);  // the error is posted when the element starts
}

const bool is_registered = add_element([](GstPlugin* plugin) {
  return register_source<Simulator>(
      plugin,
      {"sonotestsrc",
       "Simulated scanner",
       "Echoes of point targets, speckle, or vessels in pulsating tissue",
       {},
       {Kind::channel}},
      {choice("preset", upcast(&S::preset), "Preset",
              {"vessels", "vessels-3d", "points", "points-3d", "linear", "phased", "convex", "matrix",
               "sparse", "multiplexed", "row-column"},
              "The simulated scanner and its default phantom"),
       text("acquisition", upcast(&S::acquisition), "A JSON file that replaces the preset's scanner"),
       choice("signal", upcast(&S::signal), "Signal", {"iq", "rf"}, "Output complex64 IQ or float32 RF"),
       number("samples", upcast(&S::samples), 0, 1 << 22, "Samples per record; 0: cover the phantom"),
       number("ensemble-size", &S::ensemble_size, 0, 1 << 20, "Frames per buffer; 0: from the preset"),
       number("frame-rate", upcast(&S::frame_rate), 0, 1e7, "Frame rate in Hz; 0: from the scanner"),
       number("ensemble-period", upcast(&S::ensemble_period), 0, 1e6,
              "Seconds between the starts of bursts; 0: from the scanner"),
       choice("phantom", upcast(&S::phantom), "Phantom", {"auto", "points", "speckle", "vessels"},
              "The simulated medium; auto: from the preset"),
       text("targets", upcast(&S::targets), "Point targets in mm: X,Y,Z;X,Y,Z"),
       number("scatterers", upcast(&S::scatterers), 0, 1e6,
              "Total number of tissue and blood scatterers; 0: from the preset"),
       number("seed", upcast(&S::seed), 0, 1e15, "Random seed for the speckle and the noise"),
       number("tissue-level", upcast(&S::tissue_level), -200, 100,
              "Amplitude of a tissue scatterer relative to a blood scatterer, in dB"),
       number("tissue-motion", upcast(&S::tissue_motion), 0, 2,
              "Maximum tissue displacement, in wavelengths"),
       number("blood-speed", upcast(&S::blood_speed), -100, 100,
              "Factor on the blood velocity; a negative value reverses the flow"),
       number("noise", upcast(&S::noise), 0, 1000, "Noise amplitude relative to the blood echoes"),
       number("activation", upcast(&S::activation), -100, 10000,
              "Percent change of power in the active vessels"),
       number("activation-start", upcast(&S::activation_start), 0, 1e6,
              "Seconds of rest before each activation"),
       number("activation-duration", upcast(&S::activation_duration), 0, 1e6,
              "Duration of each activation in seconds; 0: unlimited"),
       choice("transmit-field", &S::transmit_field, "TransmitField", {"auto", "full", "peak"},
              "peak simulates only the strongest arrival, which is faster; auto: peak for vessel presets"),
       number("cache", &S::cache, 0, 1 << 16,
              "Number of ensembles to simulate and then repeat; 0: no repetition"),
       text("device", &S::device, "The device for the simulation: auto, cpu, cuda or cuda:N"),
       {"truth", "Positions of the targets and vessels, as JSON", G_TYPE_STRING, nullptr, get_truth}});
});

}  // namespace
}  // namespace sono
