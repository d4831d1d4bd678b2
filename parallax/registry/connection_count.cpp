#include "parallax/registry/connection_count.hpp"

#include <algorithm>
#include <utility>

namespace brolga::parallax {

namespace {

constexpr double starved_share = 0.25;
/// A gzip layer cannot be converted much faster than this.
constexpr double fast_link_rate = 200e6;
/// A download that is closer to its end would be over before new connections are up to speed.
constexpr double least_bytes_left = 32 << 20;
constexpr double least_seconds_left = 1;
/// The share of the added connections that must show as added speed.
constexpr double least_gain = 0.5;
/// Enough for TLS, a redirect and TCP's slow start between continents.
constexpr double most_trial_seconds = 2;

}  // namespace

void ConnectionCount::observe(const Period& period) {
    const bool is_starved = period.starved_seconds >= starved_share * period.seconds;
    // A stream's first rate is off: it is still speeding up, or emptying its socket's buffer.
    const bool is_settled = std::exchange(was_starved_, is_starved) || wanted_ > 1;
    if (!is_starved || !is_settled) {
        return;
    }
    const double rate = period.bytes / period.seconds;
    if (count_before_ > 0) {
        const double added = static_cast<double>(wanted_ - count_before_) / count_before_;
        if (rate < rate_before_ * (1 + least_gain * added)) {
            if ((trial_seconds_ += period.seconds) > most_trial_seconds) {
                limit(count_before_);
            }
            return;
        }
        count_before_ = 0;
    }
    if (wanted_ < most_ && (wanted_ > 1 || rate < fast_link_rate) &&
        period.bytes_left >= std::max(least_bytes_left, rate * least_seconds_left)) {
        count_before_ = wanted_;
        rate_before_ = rate;
        trial_seconds_ = 0;
        wanted_ = std::min(2 * wanted_, most_);
    }
}

void ConnectionCount::limit(unsigned most) {
    most_ = wanted_ = std::clamp(most, 1U, wanted_);
    count_before_ = 0;
}

}  // namespace brolga::parallax
