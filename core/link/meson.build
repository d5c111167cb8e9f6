# The scanner's end of the link: plain C, with no GStreamer or CUDA.
link_library = shared_library(
  'sono-link',
  files('connection.c', 'producer.c', 'session.c', 'wire.c'),
  dependencies: framing,
  gnu_symbol_visibility: 'hidden',
  soversion: 0,
  install: true,
)
install_headers('sono-link.h')
install_subdir('matlab', install_dir: get_option('datadir') / 'gst-sono')
import('pkgconfig').generate(link_library, description: 'Sends scanner data to a gst-sono pipeline')
link = declare_dependency(link_with: link_library)

# The check of the shared key, for the pipeline's end.
core_sources += files('acceptor.cpp', 'key.cpp')
