#pragma once

#include "core/stages/demod/job.hpp"
#include "cuda/stages/common/sample_view.cuh"

namespace sono::cuda {

// Returns the fast plan for the common case, a short filter with a decimation of 2 or 4. Returns null for any
// other job.
PlanPtr<DemodJob> plan_short_demod(Device& device, const DemodJob& job);

}  // namespace sono::cuda
