# Every stage, with its optional files: .cpp and passes.hpp in core/stages/NAME, .cu in cuda/stages/NAME.
# Each has core/stages/NAME/NAME.cpp, plugins/elements/NAME.cpp and tests/stages/NAME_test.cpp.
stages = {
  'activation': ['passes.hpp', 'baseline_window.cpp', 'protocol.cpp'],
  'bmode': ['passes.hpp'],
  'das': [
    'passes.hpp', 'arrays.cpp', 'cpu.cpp', 'cpu_sums.cpp', 'cpu_taps.cpp', 'cpu_tiles.cpp', 'geometry.cpp',
    'grid.cpp', 'transmit.cpp', 'das.cu', 'direct.cu', 'frame_inner.cu', 'gather.cu', 'geometry.cu', 'mma.cu',
    'tiling.cu', 'wgmma.cu', 'windows.cu',
  ],
  'demod': ['cpu.cpp', 'demod.cu', 'demod_short.cu'],
  'ensemble': ['cpu.cpp', 'ensemble.cu'],
  'power': ['passes.hpp', 'cpu.cpp', 'power.cu'],
  'render': ['passes.hpp', 'camera.cpp', 'colour_scale.cpp', 'labels.cpp', 'layout.cpp'],
  'reorder': ['cpu.cpp', 'reorder.cu', 'rounding_check.cu'],
  'scan_convert': ['passes.hpp'],
  'svd': [
    'blocks.cpp', 'cpu.cpp', 'cpu_blocks.cpp', 'hermitian_eigen.cpp', 'rank.cpp', 'vessels.cpp', 'blas.cu',
    'blocks.cu', 'covariance.cu', 'eigen.cu', 'fused.cu', 'library.cu', 'svd.cu', 'tridiagonal.cu',
  ],
  'velocity': ['passes.hpp'],
  'wall': ['cpu.cpp', 'wall.cu'],
}
common_files = ['passes.hpp', 'channel_view.cpp', 'outlier_detector.cpp', 'readback.cpp', 'underflow_check.cpp']

stage_sources = files('labels.cpp')
stage_cuda_sources = {} # by the name of the object file
foreach stage, names : stages + {'common': common_files}
  foreach name : names + (stage == 'common' ? [] : [stage + '.cpp'])
    if name.endswith('.cpp')
      stage_sources += files(stage / name)
    elif name.endswith('.cu')
      stage_cuda_sources += {f'@stage@_@name@': files('../../cuda/stages' / stage / name)}
    else
      pass_set = '' # scan_convert/passes.hpp declares ScanConvertPasses
      foreach word : stage.split('_')
        pass_set += word.substring(0, 1).to_upper() + word.substring(1)
      endforeach
      values = {'STAGE': stage, 'PASS_SET': pass_set + 'Passes'}
      stage_sources += configure_file(
        input: 'register_passes.in',
        output: stage + '_passes.cpp',
        configuration: values + {'PLAN_HEADER': 'core/device/cpu_passes.hpp', 'REGISTER': 'register_cpu_passes'},
      )
      cuda_passes = configure_file(
        input: 'register_passes.in',
        output: stage + '_passes.cu',
        configuration: values + {'PLAN_HEADER': 'cuda/runtime/passes.cuh', 'REGISTER': 'cuda::register_cuda_passes'},
      )
      stage_cuda_sources += {stage + '_passes.cu': cuda_passes}
    endif
  endforeach
endforeach
