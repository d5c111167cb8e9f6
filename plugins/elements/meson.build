stage_elements = []
foreach stage : stages.keys()
  stage_elements += stage + '.cpp'
endforeach

# The plugin has a directory of its own in the build tree, since GStreamer scans everything on its path.
plugin = shared_module(
  'gstsono',
  stage_elements,
  files(
    '../player/chain.cpp',
    '../player/overlay.cpp',
    '../player/stream_collection.cpp',
    '../player/uri.cpp',
    'decoder.cpp',
    'filesink.cpp',
    'filesrc.cpp',
    'igtlsink.cpp',
    'live_source.cpp',
    'plugin.cpp',
    'scannersink.cpp',
    'scannersrc.cpp',
    'testsrc.cpp',
    'transfer.cpp',
    'videosrc.cpp',
  ),
  cpp_args: ['-DPACKAGE="gst-sono"', '-DPACKAGE_VERSION="@0@"'.format(meson.project_version())],
  cpp_pch: '../../core/base/precompiled.hpp',
  dependencies: [base, dependency('gstreamer-video-1.0', include_type: 'system')],
  install_dir: get_option('libdir') / 'gstreamer-1.0',
  install_rpath: '$ORIGIN/..',
  install: true,
)
plugin_directory = meson.current_build_dir()
