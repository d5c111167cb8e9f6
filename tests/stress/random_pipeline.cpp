#include "tests/stress/random_pipeline.hpp"

#include "core/base/error.hpp"

namespace sono::test {

RandomChain::RandomChain(RandomGenerator& generator, bool allows_threads) {
  const auto add_step = [&](const char* element, std::vector<PropertyChoices> properties = {}) {
    for (PropertyChoices& property : properties) property.value = generator.draw_choice(property.values);
    std::vector<std::string> links{" ! ", " ! ", " ! sonodownload ! "};
    if (allows_threads) {
      const std::string tee_name = concat("tee", steps_.size());
      links.insert(links.end(), {" ! queue ! ", " ! queue max-size-buffers=1 ! ",
                                 concat(" ! tee name=", tee_name, " ! queue ! fakesink async=false ",
                                        tee_name, ". ! queue max-size-buffers=2 ! ")});
    }
    const bool is_on_cpu = generator.draw_one_in(6);
    // Without threads, appsink holds every output of one input, so the pools must be able to grow.
    steps_.push_back({concat(element, allows_threads && generator.draw_one_in(2) ? " pool-budget=0" : ""),
                      std::move(properties), is_on_cpu, generator.draw_choice(links)});
  };
  const std::vector<PropertyChoices> window_properties{{"size", {"6", "9", "12"}}, {"hop", {"0", "4", "7"}}};

  if (generator.draw_one_in(4)) add_step("sonoupload");
  // At most one sonoensemble, because overlapping windows cannot be regrouped into a longer window.
  const int ensemble_position = generator.draw_index(4);
  if (ensemble_position == 0) add_step("sonoensemble", window_properties);
  if (generator.draw_one_in(3)) add_step("sonodemod", {{"decimation", {"0", "1", "2"}}});
  add_step("sonoreorder precision=fp32");
  add_step("sonodas", {{"x", {"-1:1:9", "-1:1:12", "-0.5:1:9"}},
                       {"z", {"1:4:12", "2:4:10"}},
                       {"f-number", {"0", "0.7", "1"}},
                       {"rx-window", {"hann", "tukey"}},
                       {"sound-speed", {"0", "1480"}},
                       {"transmits", {"0-1", "1"}}});
  if (ensemble_position == 1) add_step("sonoensemble", window_properties);
  const int filter_choice = generator.draw_index(3), map_choice = generator.draw_index(5);
  if (filter_choice == 0)
    add_step("sonosvd",
             {{"tissue-rank", {"0", "1", "2"}}, {"noise-rank", {"0", "1"}}, {"blocks-z", {"1", "2"}}});
  if (filter_choice == 1)
    add_step("sonowallfilter", {{"mode", {"mean", "polynomial", "butterworth"}},
                                {"order", {"1", "2"}},
                                {"cutoff-frequency", {"50", "120"}}});
  if (map_choice == 0) add_step("sonocolordoppler", {{"lag", {"1", "2"}}, {"smoothing", {"0", "0.5"}}});
  if (map_choice == 1) add_step("sonobmode", {{"per", {"frame", "ensemble"}}});
  if (map_choice == 2)
    add_step("sonopowerdoppler", {{"frames", {"0", "3", "5"}}, {"direction", {"any", "away"}}});
  if (map_choice == 3) add_step("sonopowerdoppler", {{"ensembles", {"1", "2"}}});
  if (map_choice == 3 && generator.draw_one_in(2))
    add_step("sonoactivation", {{"baseline", {"0.01", "0.02"}}});
  if (map_choice < 4 && generator.draw_one_in(4))
    add_step("sonoscanconvert", {{"x", {"-0.5:0.9:8", "-0.4:0.9:11"}}});
  const bool is_rendered = map_choice < 4 && generator.draw_one_in(3);
  if (is_rendered)
    add_step("sonorender",
             {{"dynamic-range", {"20", "40"}}, {"gain-time", {"0", "1"}}, {"scale", {"false", "true"}}});
  steps_.back().link = is_rendered ? " ! video/x-raw,width=96,height=96 ! " : " ! ";
}

std::string RandomChain::format_description(const std::string& device) const {
  std::string text;
  for (int i = 0; const Step& step : steps_) {
    text += concat(step.element, " name=step", i++, " device=", step.is_on_cpu ? "cpu" : device);
    for (const PropertyChoices& property : step.properties)
      text += concat(" ", property.name, "=", property.value);
    text += step.link;
  }
  return text + "appsink name=out sync=false enable-last-sample=false";
}

RandomChain::Change RandomChain::draw_change(RandomGenerator& generator) {
  for (;;) {
    const int step_index = generator.draw_index(steps_.size());
    if (steps_[step_index].properties.empty()) continue;
    PropertyChoices& property =
        steps_[step_index].properties[generator.draw_index(steps_[step_index].properties.size())];
    property.value = generator.draw_choice(property.values);
    return {concat("step", step_index), property.name, property.value};
  }
}

void RandomChain::Change::apply(const Pipeline& pipeline) const {
  gst_util_set_object_arg(G_OBJECT(pipeline.get_element(element.c_str())), property.c_str(), value.c_str());
}

}  // namespace sono::test
