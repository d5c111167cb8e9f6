# gstsono.h and gstsono-run.h are the C API. The others are what a stage built elsewhere needs.
headers = {
  '.': ['gstsono.h', 'gstsono-run.h'],
  'core/base': ['error.hpp', 'math.hpp', 'parallel.hpp', 'reporter.hpp'],
  'core/device': ['device.hpp'],
  'core/model': ['acquisition.hpp', 'grid.hpp', 'provenance.hpp', 'raw_layout.hpp', 'stream.hpp'],
  'core/stages': ['labels.hpp', 'stage.hpp', 'stage_factory.hpp'],
  'core/stages/common': ['readback.hpp'],
  'cuda/runtime': ['runtime.cuh'],
  'plugins/base': ['caps.hpp', 'element.hpp', 'error_policy.hpp', 'filter.hpp', 'glib.hpp', 'property.hpp'],
}
foreach directory, names : headers
  foreach name : names
    install_headers(directory == '.' ? name : '../..' / directory / name, subdir: 'gst-sono' / directory)
  endforeach
endforeach

import('pkgconfig').generate(
  base_library,
  name: 'gstsono-1.0',
  description: 'Embeds gst-sono pipelines, and builds stages for them',
  libraries: core_library,
  requires: 'gstreamer-1.0',
  subdirs: 'gst-sono',
  variables: ['pluginsdir=${libdir}/gstreamer-1.0'],
)
