gstreamer = [
  dependency('gstreamer-1.0', version: '>=1.22', include_type: 'system'),
  dependency('gstreamer-base-1.0', include_type: 'system'),
  dependency('gobject-2.0', version: '>=2.74', include_type: 'system'),
]

cpp.has_header('dlpack/dlpack.h', required: true)

base_library = shared_library(
  'gstsono-1.0',
  files(
    'api/boundary.cpp',
    'api/callback_element.cpp',
    'api/dlpack.cpp',
    'api/run.cpp',
    'base/caps.cpp',
    'base/changes.cpp',
    'base/element.cpp',
    'base/error_policy.cpp',
    'base/stage_runner.cpp',
    'base/failure_monitor.cpp',
    'base/filter.cpp',
    'base/filter_element.cpp',
    'base/flow_state.cpp',
    'base/glib.cpp',
    'base/graph.cpp',
    'base/memory.cpp',
    'base/output_port.cpp',
    'base/pool.cpp',
    'base/profiler.cpp',
    'base/property.cpp',
    'base/push_source.cpp',
    'base/qos.cpp',
    'base/report.cpp',
    'base/sink.cpp',
    'base/source.cpp',
    'base/stall.cpp',
    'base/transfer.cpp',
    'base/deadlock_watchdog.cpp',
  ),
  cpp_pch: '../core/base/precompiled.hpp',
  dependencies: [core, gstreamer, nvtx],
  install_rpath: '$ORIGIN',
  soversion: 0,
  install: true,
)
base = declare_dependency(link_with: base_library, include_directories: 'api', dependencies: [core, gstreamer])

subdir('api')
subdir('elements')
subdir('python')
