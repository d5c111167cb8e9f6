gtest = [dependency('gtest'), dependency('gmock')]
test_dependencies = [
  base,
  gtest,
  dependency('gstreamer-app-1.0', include_type: 'system'),
  dependency('gstreamer-check-1.0', include_type: 'system'),
  dependency('gstreamer-controller-1.0', include_type: 'system'),
  eigen,
  igtl,
  json,
  link,
]

# Shared by the tests and the benchmark.
support = static_library(
  'support',
  files(
    'reference/das.cpp',
    'reference/demod.cpp',
    'reference/power.cpp',
    'reference/render.cpp',
    'reference/svd.cpp',
    'support/devices.cpp',
    'support/harness.cpp',
    'support/pipeline.cpp',
    'support/streams.cpp',
    'support/tensor.cpp',
  ),
  dependencies: test_dependencies,
)

stage_tests = []
foreach stage : stages.keys()
  stage_tests += files(f'stages/@stage@_test.cpp')
endforeach

tests = executable(
  'sono-tests',
  stage_tests,
  files(
    'conformance/conformance_test.cpp',
    'conformance/elements.cpp',
    'elements/disk_test.cpp',
    'elements/filesrc_test.cpp',
    'elements/live_test.cpp',
    'elements/recording_test.cpp',
    'elements/videosrc_test.cpp',
    'link/clock_mapper_test.cpp',
    'link/igtl_test.cpp',
    'link/link_test.cpp',
    'model/host_resources_test.cpp',
    'model/json_test.cpp',
    'model/plan_registry_test.cpp',
    'model/wave_fit_test.cpp',
    'plugins/api_test.cpp',
    'plugins/composition_test.cpp',
    'plugins/conventions_test.cpp',
    'plugins/device_test.cpp',
    'plugins/failure_test.cpp',
    'plugins/filter_test.cpp',
    'plugins/memory_test.cpp',
    'plugins/preroll_test.cpp',
    'plugins/qos_test.cpp',
    'plugins/stage_runner_test.cpp',
    'stages/clutter_size_test.cpp',
    'stages/das_check.cpp',
    'stages/das_geometry_test.cpp',
    'stages/ground_truth_test.cpp',
    'stages/precision_test.cpp',
    'stages/svd_rank_test.cpp',
    'stress/random_graph.cpp',
    'stress/random_graph_test.cpp',
    'stress/random_pipeline.cpp',
    'stress/random_test.cpp',
    'stress/stress_test.cpp',
    'support/main.cpp',
  ),
  link_with: support,
  dependencies: test_dependencies,
  override_options: ['optimization=1'],
)

test_environment = {
  'GST_PLUGIN_PATH': plugin_directory,
  'GST_REGISTRY': meson.project_build_root() / 'registry.bin',
}
sono_environment = test_environment + (nvcc.found() ? {'SONO_CUDA_MODULE': cuda_module.full_path()} : {})
test('sono', tests, env: sono_environment, depends: [plugin, cuda_module], timeout: 900, protocol: 'gtest')

# The suites about device memory run once more, on a mock GPU.
subdir('mock')
test(
  'mock-gpu',
  tests,
  args: '--gtest_filter=HostMemory*:Conformance*_cuda:Base*/cuda:GpuBase*:GpuStress*/cuda:Random*_cuda',
  env: test_environment + {'LD_LIBRARY_PATH': mock_gpu_directory},
  depends: [plugin, mock_gpu],
  timeout: 900,
  protocol: 'gtest',
)

test(
  'python',
  find_program('python/run'),
  env: test_environment + {'SONO_BUILD': meson.project_build_root()},
  depends: [plugin, cuda_module],
  timeout: 1500,
)

executable('sono-element-docs', 'docs/elements.cpp', dependencies: base, override_options: ['optimization=0'])

executable(
  'sono-bench',
  files(
    'bench/peak_rates.cpp',
    'bench/result_checker.cpp',
    'bench/cpu_rate.cpp',
    'bench/elements.cpp',
    'bench/main.cpp',
    'bench/timing.cpp',
    'bench/workload.cpp',
  ),
  cpp_args: '-DSONO_WORKLOADS="@0@"'.format(meson.current_source_dir() / 'bench/workloads.json'),
  link_with: support,
  dependencies: [test_dependencies, cublas, dependency('libhwy')],
  override_options: ['optimization=2'],
)

executable(
  'sono-link-bench',
  files('bench/link.cpp', 'bench/workload.cpp'),
  cpp_args: '-DSONO_WORKLOADS="@0@"'.format(meson.current_source_dir() / 'bench/workloads.json'),
  link_with: support,
  dependencies: test_dependencies,
  override_options: ['optimization=1'],
)

# Tests and scripts build these in ways of their own. This gives clang-tidy their flags.
static_library(
  'linted',
  files('../pipelines/embedding/embed.cpp', 'fuzz/fuzzers.cpp', 'fuzz/verasonics_fuzzer.cpp', 'fuzz/mat_fuzzer.cpp', 'sanitize/ordering.cpp'),
  dependencies: test_dependencies,
  build_by_default: false,
)
