// The mapping from a producer's clock or sequence numbers to pipeline time.
#include "core/link/clock_mapper.hpp"

#include <gtest/gtest.h>

#include <random>

namespace sono::test {
namespace {

constexpr int64_t kMillisecond = 1'000'000, kSecond = 1000 * kMillisecond;

TEST(LinkClockMapper, TracksClockDriftUnderJitter) {
  for (const double drift : {-500e-6, 500e-6})
    for (const int64_t period : {20 * kMillisecond, 400 * kMillisecond}) {
      link::ClockMapper mapper;
      std::mt19937 generator(1);
      std::exponential_distribution<double> jitter(1 / 3e6);
      int64_t max_error = 0, arrival_time = 0;
      for (int64_t time = kSecond, buffer_index = 0; time < 3600 * kSecond; time += period, ++buffer_index) {
        const int64_t stall_duration =
            buffer_index % 97 == 0 ? 60 * kMillisecond : 0;  // includes the first buffer
        arrival_time =
            std::max(arrival_time, time + static_cast<int64_t>(jitter(generator)) + stall_duration);
        const auto scanner_time =
            static_cast<int64_t>(static_cast<double>(time) * (1 + drift)) + 12345 * kSecond;
        const int64_t error = std::abs(mapper.map_time(scanner_time, arrival_time, true) - time);
        if (time > 8 * kSecond) max_error = std::max(max_error, error);
      }
      std::cout << "  maximum error, ms: " << static_cast<double>(max_error) / 1e6 << '\n';
      EXPECT_LT(max_error, 10 * kMillisecond);
    }
}

TEST(LinkClockMapper, PreservesSpacingAndRecoversFromStoppedClock) {
  link::ClockMapper mapper;
  for (int64_t i = 0; i < 10; ++i)
    EXPECT_NEAR(mapper.map_time(i * kSecond, i * 1000, true), i * kSecond, 1000);
  mapper.advance_to(100 * kSecond - 100 * kMillisecond);
  for (int64_t i = 10; i < 20; ++i) {
    const int64_t arrival_time = (90 + i) * kSecond;
    mapper.advance_to(arrival_time - 100 * kMillisecond);
    const int64_t slew = (i - 9) * 20 * kMillisecond;
    EXPECT_NEAR(mapper.map_time(i * kSecond, arrival_time, true), i < 12 ? i * kSecond + slew : arrival_time,
                1000);
  }
}

TEST(LinkClockMapper, PreservesBacklogTimestamps) {
  constexpr int64_t kPeriod = 100 * kMillisecond;
  link::ClockMapper mapper;
  for (int64_t index = 0; index < 40; ++index) {
    const int64_t arrival_time = (index < 10 ? index : std::max<int64_t>(index, 25)) * kPeriod;
    mapper.advance_to(arrival_time - kPeriod);
    EXPECT_EQ(mapper.map_time(index * kPeriod, arrival_time, true), index * kPeriod);
  }
  EXPECT_EQ(mapper.get_total_lag(), 0);
}

TEST(LinkClockMapper, TracksProducerSlowerThanNominalRate) {
  link::ClockMapper mapper;
  for (int64_t index = 0; index < 20; ++index) {
    mapper.advance_to(index * kSecond - 100 * kMillisecond);
    const int64_t time = mapper.map_time(index * 200 * kMillisecond, index * kSecond, true);
    if (index < 3) continue;
    EXPECT_EQ(time, index * kSecond);
    EXPECT_NEAR(index * 200 * kMillisecond + mapper.get_total_lag(), time, 4 * kMillisecond * index);
  }
}

TEST(LinkClockMapper, BackpressureAddsNoLagWithoutTimestamps) {
  link::ClockMapper mapper;
  for (int64_t index = 0; index < 10; ++index) {
    mapper.advance_to(5 * index * kSecond - 100 * kMillisecond);
    mapper.map_time(index * kSecond, 5 * index * kSecond, index == 0, link::TimeSource::sequence_numbers);
  }
  EXPECT_EQ(mapper.get_total_lag(), 0);
}

TEST(LinkClockMapper, SequenceClockIsExactAcrossRateChanges) {
  link::SequenceClock clock;
  EXPECT_EQ(clock.get_time(1, 3), 333'333'333);
  EXPECT_EQ(clock.get_time(3000, 10), 1000 * kSecond);
  EXPECT_EQ(clock.get_time(3010, 10), 1001 * kSecond);
  EXPECT_EQ(clock.get_time(INT64_C(1) << 61, 10), -1);
  EXPECT_EQ(clock.get_time(3011, 0), -1);
}

}  // namespace
}  // namespace sono::test
