project(
  'gst-sono',
  ['c', 'cpp'],
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>=1.0.0',
  # ccache and clang-tidy cannot use GCC's precompiled headers, so only the sanitizers' builds ask for them.
  # Without b_ndebug, newer Meson checks each index into a standard container, in the kernels too.
  default_options: ['b_ndebug=if-release', 'b_pch=false', 'buildtype=release', 'warning_level=2'],
)

cpp = meson.get_compiler('cpp')
if not cpp.version().version_compare('>=16') or cpp.get_id() != 'gcc'
  error('gst-sono needs GCC 16 or later, not @0@ @1@; install it, and name it in CC and CXX'.format(cpp.get_id(), cpp.version()))
endif
# The c_std and cpp_std options of Meson 1.0 do not know these.
add_project_arguments('--std=gnu23', language: 'c')
add_project_arguments('--std=c++23', language: 'cpp')
root = include_directories('.')
add_project_arguments(
  # Designated initialisers leave members at their defaults on purpose.
  '-Wno-missing-field-initializers',
  # These let loops over sqrt and comparisons vectorise. Results, NaN included, stay as IEEE 754 has them.
  '-fno-math-errno',
  '-fno-trapping-math',
  '-fopenmp-simd',
  language: 'cpp',
)
# Not every linker's default. Without it, LD_LIBRARY_PATH could not swap in the mock GPU or a sanitized build.
add_project_link_arguments('-Wl,--enable-new-dtags', language: ['c', 'cpp'])
# std::format needs bfloat16 conversions that libgcc_s lacks before GCC 13, so they come from the static libgcc.
add_project_link_arguments('-lgcc', language: 'cpp')

subdir('core')
subdir('cuda')
subdir('plugins')
subdir('packaging')
alias_target('product', plugin, info, cuda_module) # what a pipeline needs
if get_option('tests')
  subdir('tests')
endif
