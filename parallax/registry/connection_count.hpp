#pragma once

namespace brolga::parallax {

/// Decides how many connections one download uses. It doubles them while the converter waits for
/// the network and the last doubling helped, and takes back a doubling that did not.
class ConnectionCount {
public:
    /// What happened in about a quarter of a second.
    struct Period {
        double seconds = 0;
        double bytes = 0;
        /// How long the converter waited for this download.
        double starved_seconds = 0;
        double bytes_left = 0;
    };

    explicit ConnectionCount(unsigned most) : most_(most) {}

    unsigned wanted() const { return wanted_; }
    /// Whether more than one connection has proved useless.
    bool one_is_best() const { return most_ == 1; }

    void observe(const Period& period);
    /// For good.
    void limit(unsigned most);

private:
    unsigned most_;
    unsigned wanted_ = 1;
    bool was_starved_ = false;
    /// While a doubling is on trial: the count and the rate before it, and how long it has had.
    unsigned count_before_ = 0;
    double rate_before_ = 0;
    double trial_seconds_ = 0;
};

}  // namespace brolga::parallax
