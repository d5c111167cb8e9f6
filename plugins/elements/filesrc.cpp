#include "core/io/readers/file_source.hpp"
#include "plugins/base/source.hpp"
#include "plugins/elements/plugin.hpp"

namespace sono {
namespace {

const bool is_registered = add_element([](GstPlugin* plugin) {
  using S = Playback::Settings;
  std::vector<Property> properties = {
      text<S>("location", &S::location, "The file to read, or a numbered series such as IQ_%03d.mat"),
      text<S>("acquisition", &S::acquisition,
              "A JSON file that overrides fields of the recorded acquisition, or a .mat settings file"),
      text<S>("variable", &S::variable, "Name of the array to read, if the file contains several"),
      text<S>("axes", &S::axes,
              "Axis names of a plain array, as in z,x,frame or frame,transmit,channel,sample"),
      text<S>("spacing", &S::spacing, "Voxel spacing of beamformed data in mm, as in 0.05,0.1"),
      text<S>("kind", &S::kind,
              "Kind of a real array: power, velocity, envelope or activation; unset: as recorded, or power"),
      number<S, int>("sequence", &S::sequence, 0, 1 << 20,
                     "Sequence number from sono-info, from 1; 0: the sequence with the most frames"),
      number("ensemble-size", &S::ensemble_size, 0, 1 << 22,
             "Frames per buffer; 0: as recorded, otherwise all frames up to 256"),
      number("first-frame", &S::first_frame, 0, 1e15, "Index of the first frame to read, from 0"),
      number("frame-count", &S::frame_count, 0, 1e15, "Maximum number of frames to read; 0: unlimited"),
      number<S, double>("center-frequency", &S::center_frequency, 0, 1e10,
                        "Centre frequency in Hz; 0: as recorded"),
      number<S, double>("sound-speed", &S::sound_speed, 0, 20000, "Speed of sound in m/s; 0: as recorded"),
      number<S, double>("frame-rate", &S::frame_rate, 0, 1e7, "Compounded frames per second; 0: as recorded"),
      number<S, double>("ensemble-period", &S::ensemble_period, 0, 1e6,
                        "Seconds between the starts of bursts; 0: as recorded"),
      text<S>("timestamps", &S::timestamps,
              "A text, CSV or .npy file with the start time of each block, in seconds"),
      flag("loop", &S::loop, "Restart playback after the last frame")};
  const ElementInfo info{"sonofilesrc",
                         "Recording reader",
                         "Reads a recording and detects its format from its content",
                         {},
                         get_public_kinds()};
  const auto open = [](const std::any& settings) { return open_file(std::any_cast<const S&>(settings)); };
  return register_source(plugin, {info, {S{}, std::move(properties)}, open, true});
});

}  // namespace
}  // namespace sono
