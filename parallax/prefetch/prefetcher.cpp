#include "parallax/prefetch/prefetcher.hpp"

#include <fmt/core.h>

#include <filesystem>

#include "base/text.hpp"
#include "parallax/common/user_cache.hpp"
#include "parallax/prefetch/inbox.hpp"

namespace brolga::parallax::prefetch {

using namespace std::chrono_literals;

namespace {

/// What a step reads later is no part of its start.
constexpr auto length_of_start = 60s;
constexpr auto first_save = 10s;
/// How far reading may run ahead of a job that has not yet shown that it follows the record.
constexpr uint64_t first_lead = 12 << 20;
/// A job that has read this much beside the record is on a way of its own.
constexpr uint64_t straying = 4 << 20;

}  // namespace

std::string Settings::cache() const {
    return std::filesystem::path(records.at(0)).parent_path();
}

Recollection recall(const Settings& settings) {
    Recollection found{.record = read_record_file(settings.records)};
    found.expects_broadcast =
        settings.nodes > 1 && !found.record.empty() && !has_broadcast_failed(settings.cache());
    return found;
}

Prefetcher::Prefetcher(Source source, Settings settings, const Recollection& recollection,
                       Cached cached)
    : source_(std::move(source)),
      settings_(std::move(settings)),
      record_(Record::decode(recollection.record, source_)),
      cached_(cached),
      has_reached_(record_.regions().size()) {
    const bool has_broadcast = recollection.expects_broadcast && !record_.empty();
    const bool has_all = cached == Cached::this_start;
    // Another node may have lost its mount, and must not wait in vain.
    tell_sender(!has_broadcast ? stop_sending : has_all ? say_nothing_comes : start_sending);
    if (has_broadcast && !settings_.inbox.empty()) {
        try {
            receiver_.emplace(settings_.inbox, source_.key, record_, settings_.nodes,
                              settings_.memory);
            return;
        } catch (const std::exception&) {
            // Then this node reads for itself.
        }
    }
    if (!settings_.inbox.empty()) {
        remove_inbox(settings_.inbox);
    }
    if (!record_.empty() && !has_all) {
        read_ahead_.emplace(source_, record_).allow(first_lead);
    }
}

void Prefetcher::tell_sender(char word) {
    if (settings_.sender >= 0) {
        is_sending_ = write(settings_.sender, &word, 1) == 1 && word != stop_sending;
    }
}

void Prefetcher::note(uint64_t address, uint64_t size) {
    const std::lock_guard lock(mutex_);
    const uint64_t before = seen_.size();
    for (uint64_t chunk = address / chunk_size; chunk * chunk_size < address + size; ++chunk) {
        if (const auto place = seen_.add_chunk(chunk) ? record_.find(chunk) : std::nullopt) {
            foreseen_ += chunk_size;
            reached_ += has_reached_[*place] ? 0 : record_.regions()[*place].size();
            has_reached_[*place] = true;
        }
    }
    if (seen_.size() == before) {
        return;
    }
    // Each region that the job reaches earns more, and each byte beside the record takes that back.
    const uint64_t earned = first_lead + 2 * reached_;
    const uint64_t allowed = earned - std::min(earned, 2 * (seen_.size() - foreseen_));
    if (read_ahead_) {
        read_ahead_->allow(allowed);
    }
    follows_record_ = seen_.size() - foreseen_ < straying;
    if (allowed == 0 && is_sending_) {
        tell_sender(stop_sending);
    }
    if (receiver_ && foreseen_ >= record_.size() / 10 * 9) {
        receiver_->note_used_up();
    }
}

void Prefetcher::read(uint64_t address, std::span<char> out) {
    auto began = Clock::now();
    const auto count = [&](Tally& tally, uint64_t bytes) {
        const auto now = Clock::now();
        tally.bytes += bytes;
        tally.ticks += (now - std::exchange(began, now)).count();
    };
    if (began - start_ < length_of_start) {
        note(address, out.size());
    }
    if (receiver_) {
        const bool has_come = receiver_->read(address, out);
        count(from_broadcast_, has_come ? out.size() : 0);
        if (has_come) {
            return;
        }
    }
    source_.read(address, out);
    count(from_store_, out.size());
}

void Prefetcher::expect(uint64_t address, uint64_t size) const {
    // The record knows better which of these bytes will be needed.
    const bool is_foreseen =
        record_.find(address / chunk_size) && Clock::now() - start_ < length_of_start;
    if (!is_foreseen && may_guess(address, size)) {
        source_.expect(address, size);
    }
}

bool Prefetcher::may_guess(uint64_t address, uint64_t size) const {
    return !receiver_ || !follows_record_ || Clock::now() - start_ > length_of_start ||
           (record_.find(address / chunk_size) && record_.find((address + size - 1) / chunk_size));
}

Deadline Prefetcher::next_save() const {
    const auto age = std::chrono::duration_cast<std::chrono::milliseconds>(Clock::now() - start_);
    return age < length_of_start
               ? Deadline::after((age < first_save ? first_save : length_of_start) - age)
               : Deadline::never();
}

void Prefetcher::save() {
    std::unique_lock lock(mutex_);
    if (!settings_.keeps_records || cached_ == Cached::this_start || settings_.records.empty() ||
        seen_.size() == seen_when_saved_) {
        return;
    }
    seen_when_saved_ = seen_.size();
    const std::optional<Record> revised = revise(record_, seen_, cached_ == Cached::nothing);
    lock.unlock();
    if (!revised) {
        return;
    }
    std::string outcome = human_size(revised->size()) + " will be read ahead next time";
    try {
        make_user_cache(settings_.cache());
        for (const std::string& path : settings_.records) {
            write_cached(path, revised->encode(source_));
        }
    } catch (const std::exception& error) {
        outcome = std::string("nothing is remembered: ") + error.what();
    }
    lock.lock();
    outcome_of_save_ = std::move(outcome);
}

void Prefetcher::finish() {
    save();
    const std::lock_guard lock(mutex_);
    // The other nodes may be slower, but they will not need what this one has not.
    if (is_sending_ && foreseen_ < record_.size() / 2) {
        tell_sender(stop_sending);
    }
}

std::string Prefetcher::report() {
    const auto describe = [](const Tally& tally, const char* origin) {
        const std::chrono::duration<double, std::milli> time(Clock::duration(tally.ticks.load()));
        return fmt::format("{} from {} in {:.0f} ms", human_size(tally.bytes), origin,
                           time.count());
    };
    std::string text = "read " + describe(from_store_, "the store");
    if (receiver_) {
        text += " and " + describe(from_broadcast_, "the broadcast") +
                (receiver_->has_given_up() ? ", for which it gave up waiting" : "");
    }
    if (read_ahead_) {
        text += fmt::format("; {} was read ahead", human_size(read_ahead_->size_read()));
    }
    const std::lock_guard lock(mutex_);
    return outcome_of_save_.empty() ? text : text + "; " + outcome_of_save_;
}

}  // namespace brolga::parallax::prefetch
