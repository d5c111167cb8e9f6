#include "core/stages/svd/svd.hpp"

#include "plugins/base/filter.hpp"
#include "plugins/elements/plugin.hpp"

namespace sono {
namespace {

const bool is_registered = add_element([](GstPlugin* plugin) {
  using S = Svd::Settings;
  return register_filter<Svd>(
      plugin,
      {"sonosvd",
       "SVD clutter filter",
       "Removes the strongest and weakest singular components of each ensemble",
       {Kind::beamformed},
       {Kind::beamformed}},
      {number<S, int>("tissue-rank", &S::tissue_rank, -1, Svd::kMaxFrameCount,
                      "Number of strongest components to remove; -1: estimated from the data"),
       number<S, int>("noise-rank", &S::noise_rank, 0, Svd::kMaxFrameCount,
                      "Number of weakest components to remove"),
       number<S, double>("tissue-energy", &S::tissue_energy, 0, 1,
                         "Fraction of the energy that an estimated rank removes; 0: use the spectrum's knee"),
       number<S, int>("warm-up", &S::warm_up, 1, 1 << 20,
                      "Number of ensembles after which the estimated tissue rank is held"),
       flag<S>("track", &S::track,
               "Estimate the tissue rank for every ensemble; rank changes can resemble activation"),
       number<S, int>("blocks-x", &S::blocks_x, 1, S::kMaxBlockCount, "Number of SVD blocks along x"),
       number<S, int>("blocks-y", &S::blocks_y, 1, S::kMaxBlockCount, "Number of SVD blocks along y"),
       number<S, int>("blocks-z", &S::blocks_z, 1, S::kMaxBlockCount, "Number of SVD blocks along z"),
       number<S, double>("block-overlap", &S::block_overlap, 0, 0.9,
                         "Fraction of a block that overlaps the adjacent block"),
       choice("gram", &S::route, "GramRoute", {"auto", "fp64", "fp32-deflated"},
              "GPU algorithm for the Gram matrix; both are equally accurate, and auto selects the faster")},
      {.skips_partial_ensembles = true});
});

}  // namespace
}  // namespace sono
