install_data('../LICENSE', '../core/stages/render/labels.ttf.license', install_dir: get_option('datadir') / 'doc/gst-sono')

installed_plugins = get_option('prefix') / get_option('libdir') / 'gstreamer-1.0'
if installed_plugins != gstreamer[0].get_variable(pkgconfig: 'pluginsdir')
  summary('After meson install', 'export GST_PLUGIN_PATH=' + installed_plugins)
endif
summary('GPU module', nvcc.found(), bool_yn: true)
