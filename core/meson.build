core_sources = files(
  'base/json.cpp',
  'base/parallel.cpp',
  'base/text.cpp',
  'cpu/blocks.cpp',
  'cpu/das.cpp',
  'cpu/das_tiles.cpp',
  'cpu/demod.cpp',
  'cpu/device.cpp',
  'cpu/echoes.cpp',
  'cpu/hermitian_eigen.cpp',
  'cpu/passes.cpp',
  'cpu/power.cpp',
  'cpu/reorder.cpp',
  'cpu/splice.cpp',
  'cpu/svd.cpp',
  'cpu/wall.cpp',
  'device/block.cpp',
  'device/block_pool.cpp',
  'device/device.cpp',
  'display/camera.cpp',
  'display/colour_scale.cpp',
  'display/labels.cpp',
  'display/layout.cpp',
  'doppler/protocol.cpp',
  'formats/hdf5.cpp',
  'formats/mat_file.cpp',
  'formats/must.cpp',
  'formats/recording.cpp',
  'link/igtl_server.cpp',
  'link/inbox.cpp',
  'link/receiver.cpp',
  'link/ring.cpp',
  'link/sender.cpp',
  'link/socket.cpp',
  'link/timeline.cpp',
  'link/wire.c',
  'model/acquisition.cpp',
  'model/acquisition_json.cpp',
  'model/grid.cpp',
  'model/grid_index.cpp',
  'model/raw_layout.cpp',
  'model/reordered.cpp',
  'model/stream.cpp',
  'model/stream_json.cpp',
  'model/wave_fit.cpp',
  'sim/echoes.cpp',
  'sim/scanners.cpp',
  'sim/scene.cpp',
  'sim/sequences.cpp',
  'sim/simulator.cpp',
  'sources/file_source.cpp',
  'sources/playback.cpp',
  'stages/activation.cpp',
  'stages/channel_view.cpp',
  'stages/continuity.cpp',
  'stages/das.cpp',
  'stages/das_grid.cpp',
  'stages/das_transmit.cpp',
  'stages/demod.cpp',
  'stages/ensemble.cpp',
  'stages/labels.cpp',
  'stages/power.cpp',
  'stages/readback.cpp',
  'stages/render.cpp',
  'stages/reorder.cpp',
  'stages/svd.cpp',
  'stages/velocity.cpp',
  'stages/svd_blocks.cpp',
  'stages/wall.cpp',
)

add_languages('c', native: false) # Meson looks for HDF5 with the C compiler
eigen = dependency('eigen3', include_type: 'system')
json = dependency('nlohmann_json')
matio = dependency('matio', include_type: 'system')
threads = dependency('threads')

# The framing is plain C, so that a scanner's program can link it alone.
deflate = dependency('libdeflate')
framing = declare_dependency(
  link_whole: static_library('framing', 'formats/framing.c', include_directories: root, dependencies: deflate),
  include_directories: root,
  dependencies: deflate,
)

subdir('link')
font = declare_dependency(
  link_with: static_library(
    'font',
    'display/font.cpp',
    cpp_args: '-DSONO_LABEL_FONT="@0@"'.format(meson.current_source_dir() / 'display/labels.ttf'),
    include_directories: root,
    dependencies: dependency('freetype2', include_type: 'system'),
  ),
)

core_library = shared_library(
  'sono',
  core_sources,
  include_directories: root,
  dependencies: [
    cpp.find_library('OpenIGTLink', has_headers: 'openigtlink/igtlImageMessage.h'),
    dependency('dl'),
    dependency('hdf5', method: 'pkg-config', include_type: 'system'),
    dependency('libhwy'),
    matio,
    dependency('tbb'),
    dependency('zlib'),
    eigen,
    font,
    framing,
    json,
    link,
    threads,
  ],
  # Where it finds libsono-cuda.so.
  build_rpath: '$ORIGIN/../cuda',
  install_rpath: '$ORIGIN',
  soversion: 0,
  install: true,
)
core = declare_dependency(link_with: core_library, include_directories: root, dependencies: threads)
