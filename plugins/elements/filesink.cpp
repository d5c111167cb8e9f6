#include "core/io/writers/recorder.hpp"
#include "plugins/base/sink.hpp"
#include "plugins/elements/plugin.hpp"

namespace sono {
namespace {

const bool is_registered = add_element([](GstPlugin* plugin) {
  using S = Recorder::Settings;
  return register_sink<Recorder>(
      plugin,
      {"sonofilesink",
       "Recording writer",
       "Writes .sono, NIfTI, .npy or UFF, by the file's extension",
       get_public_kinds(),
       {}},
      {text("location", &S::location, "The file to write: .sono, .nii, .nii.gz, .npy or .uff"),
       flag("overwrite", &S::overwrite, "Replace an existing file when the new recording is complete")});
});

}  // namespace
}  // namespace sono
