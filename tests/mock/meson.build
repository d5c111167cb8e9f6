# These have the names of the real driver and module, in a directory of their own, so that LD_LIBRARY_PATH
# decides which ones are loaded.
mock_driver = shared_library('cuda', 'driver.c', soversion: 1)
mock_gpu = shared_module(
  'sono-cuda',
  'gpu.cpp',
  dependencies: core,
  link_depends: mock_driver,
  override_options: ['optimization=1'],
)
mock_gpu_directory = meson.current_build_dir()
