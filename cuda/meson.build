nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: get_option('cuda'))
cuda_module = []
cublas = []
nvtx = []
if not nvcc.found()
  subdir_done()
endif

cuda_sources = stage_cuda_sources
foreach source : ['runtime/device.cu', 'runtime/external_stream_sync.cu', 'sim/echoes.cu']
  cuda_sources += {source.underscorify(): source}
endforeach

# Meson's own CUDA support ignores edits to headers and rejects sm_90a, so nvcc is called directly.
# Toolkits up to 13.0 support at most C++20, so these sources and the headers they include use C++20.
nvcc_args = [
  '-std=c++20', '-O3', '-lineinfo', '--expt-relaxed-constexpr',
  '-Xcompiler=-fPIC,-Wall,-Wextra,-Wno-missing-field-initializers',
  '-I' + meson.project_source_root(),
]
# Older toolkits reject GCC 16, so select the newest host compiler that nvcc accepts.
has_host_compiler = false
foreach host_compiler : ['', 'g++-15', 'g++-14', 'g++-13', 'g++-12']
  ccbin_args = host_compiler == '' ? [] : ['-ccbin', host_compiler]
  if run_command(nvcc, ccbin_args, '-E', '-x', 'cu', '/dev/null', '-o', '/dev/null', check: false).returncode() == 0
    nvcc_args += ccbin_args
    has_host_compiler = true
    break
  endif
endforeach
if not has_host_compiler
  error('nvcc takes none of the installed compilers; install CUDA 13.5, or a g++ that this toolkit knows, or set -Dcuda=disabled')
endif
if get_option('werror')
  # 177 is for unused declarations, and code for one architecture is unused on the others.
  nvcc_args += ['-Werror=all-warnings', '--diag-suppress=177', '-Xcompiler=-Werror']
endif
supported_archs = run_command(nvcc, '--list-gpu-code', check: true).stdout().split()
ptx_arch = 0
foreach arch : get_option('gpu_archs')
  number = arch.strip('a').to_int()
  if not supported_archs.contains(f'sm_@number@')
    continue
  endif
  if arch.endswith('a') # architecture-specific code runs on no other GPU, so no PTX is generated
    nvcc_args += f'-gencode=arch=compute_@arch@,code=sm_@arch@'
    continue
  endif
  # The source differs only at 8.0 and 9.0, so nvcc parses it once for each range.
  virtual_arch = number
  foreach threshold : [80, 90]
    virtual_arch = number >= threshold ? threshold : virtual_arch
  endforeach
  nvcc_args += f'-gencode=arch=compute_@virtual_arch@,code=sm_@arch@'
  ptx_arch = virtual_arch > ptx_arch ? virtual_arch : ptx_arch
endforeach
if ptx_arch > 0 # the driver compiles the PTX for any GPU of that compute capability or later
  nvcc_args += f'-gencode=arch=compute_@ptx_arch@,code=compute_@ptx_arch@'
endif

ccache = find_program('ccache', required: false)
cuda_objects = []
foreach name, source : cuda_sources
  cuda_objects += custom_target(
    name,
    input: source,
    output: name + '.o',
    depfile: name + '.d',
    command: [ccache.found() ? ccache : [], nvcc, nvcc_args, '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'],
  )
endforeach

# The nvcc in PATH may be a symlink or a wrapper, so read the toolkit directory from its --dryrun output.
toolkit = '/usr'
foreach line : run_command(nvcc, '--dryrun', '-c', 'none.cu', check: false).stderr().split('\n')
  if line.startswith('#$ TOP=')
    toolkit = line.substring(7)
  endif
endforeach
cuda_libraries = []
foreach name : ['cudart_static', 'cublasLt', 'cusolver']
  cuda_libraries += cpp.find_library(name, dirs: [toolkit / 'lib64', toolkit / 'lib'])
endforeach

toolkit_headers = ['-isystem', toolkit / 'include']
if toolkit == '/usr'
  toolkit_headers = []
endif
# The benchmark uses cuBLAS to measure the GPU's peak throughput.
cublas = declare_dependency(
  compile_args: toolkit_headers + '-DSONO_HAS_CUDA',
  dependencies: cpp.find_library('cublas', dirs: [toolkit / 'lib64', toolkit / 'lib']),
)
nvtx = declare_dependency(compile_args: toolkit_headers, dependencies: dependency('dl'))

# Only this module links CUDA's libraries, so everything else loads on a machine without them.
cuda_module = shared_module(
  'sono-cuda',
  cuda_objects,
  dependencies: [core, cuda_libraries, dependency('dl'), cpp.find_library('rt')],
  link_language: 'cpp',
  install_rpath: ':'.join('$ORIGIN', toolkit / 'lib64', toolkit / 'lib'),
  install: true,
)
