#include "runtime/supervisor/broadcast.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <deque>
#include <thread>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "parallax/common/files.hpp"
#include "parallax/fuse/cached_bytecode.hpp"
#include "parallax/prefetch/inbox.hpp"
#include "parallax/prefetch/prefetcher.hpp"

namespace brolga::runtime {

namespace {

using namespace std::chrono_literals;
using namespace parallax::prefetch;
using Clock = Deadline::Clock;

/// One is passed down Slurm's tree while the next is read and sent off.
constexpr size_t parcels_in_flight = 2;
/// It is small, as every node waits for it to mount the image.
constexpr uint64_t first_parcel_size = 2 << 20;
/// Room for a parcel's list of chunks.
constexpr uint64_t list_size = 16 << 10;

Source source_with_bytecode(parallax::fuse::Volume& volume, const std::string& bytecode) {
    attach_bytecode(volume, parallax::fuse::BytecodeFile::open(bytecode));
    return volume.source();
}

class Sender {
public:
    Sender(const join::Step& step, const ServerStarted& server, const std::string& inbox,
           int orders)
        : step_(step),
          inbox_(inbox),
          orders_(orders),
          settings_{.records = server.records, .nodes = server.nodes, .memory = server.memory},
          patience_(patience(server.nodes)),
          volume_(server.image.path, server.image.offset, !server.image.digest.empty()),
          source_(source_with_bytecode(volume_, server.bytecode)),
          record_(Record::decode(read_record_file(server.records), source_)) {}

    /// Gives the number of bytes sent.
    uint64_t run() {
        send_first(next_label(first_parcel_size));
        // sbcast holds a copy for each node that it sends to, which counts against the job.
        const uint64_t most = std::min(settings_.memory / 256, max_parcel_size - list_size);
        while (next_ < record_.regions().size() && sent_ < broadcast_budget(settings_.memory) &&
               is_wanted()) {
            const ParcelLabel label = next_label(std::min(parcel_size_, most));
            const Fd parcel = pack(label);
            if (in_flight_.size() == parcels_in_flight) {
                await_oldest();
            }
            start(parcel, label.end);
        }
        while (!in_flight_.empty()) {
            await_oldest();
        }
        if (has_failures_ || next_ < record_.regions().size()) {
            start(pack({.settled = UINT32_MAX}), next_);
            await_oldest();
        }
        return sent_;
    }

    void say_nothing_comes() { send_first({.settled = UINT32_MAX}); }

private:
    struct Flight {
        Process sbcast;
        Fd output;
        Clock::time_point start;
        uint32_t end;
    };

    /// Until every node has made its inbox, if that does not take too long.
    void send_first(const ParcelLabel& label) {
        const Fd parcel = pack(label);
        const Deadline deadline = Deadline::after(patience_);
        try {
            for (auto pause = 10ms; !deadline.passed() && !is_called_off(); pause *= 2) {
                start(parcel, label.end);
                if (await_oldest()) {
                    has_failures_ = has_dead_node_ = false;
                    return;
                }
                if (!has_arrived_here_) {
                    throw Error(complaint_);
                }
                std::this_thread::sleep_for(std::min(pause, patience_ / 8));
            }
        } catch (const Error&) {
            if (!has_arrived_here_) {
                note_failed_broadcast(settings_.cache());
            }
            throw;
        }
    }

    bool is_called_off() {
        char order = 0;
        is_called_off_ = is_called_off_ || (wait_readable({orders_}, Deadline::after({})) &&
                                            read(orders_, &order, 1) == 1 && order == stop_sending);
        return is_called_off_;
    }

    bool is_wanted() {
        return !is_called_off() && !has_dead_node_ &&
               Clock::now() < start_ + time_allowed(sent_, settings_.nodes);
    }

    ParcelLabel next_label(uint64_t size) {
        const std::vector<Region>& regions = record_.regions();
        const uint32_t first = next_;
        const uint64_t before = sent_;
        while (next_ < regions.size() &&
               (next_ == first || sent_ - before + regions[next_].size() <= size)) {
            sent_ += regions[next_++].size();
        }
        return {first, next_, settled_};
    }

    Fd pack(const ParcelLabel& label) const {
        Fd file = make_memory_file(pack_parcel(label, record_, source_));
        // The copies get this mode.
        if (fchmod(file.get(), S_IRUSR | S_IWUSR) != 0) {
            throw SystemError("cannot make a parcel private");
        }
        return file;
    }

    /// Never with --force, so that Slurm writes only to files that it has just made.
    void start(const Fd& parcel, uint32_t end) {
        Fd output = make_memory_file();
        Command sbcast{
            .argv = {"sbcast", fmt::format("--jobid={}.{}", step_.job, step_.step), "--fanout=8",
                     fmt::format("--size={}", max_parcel_size), "--compress=none", "--send-libs=no",
                     "/proc/self/fd/3", fmt::format("{}/{}", inbox_, started_++)},
            .env = {{"PATH", fmt::format("{}:{}", value_or(step_.variables, "PATH"), system_path)}},
            .fds = {{2, output.get()}, {3, parcel.get()}},
            .die_with_parent = true};
        if (const auto found = step_.variables.find("SLURM_CONF"); found != step_.variables.end()) {
            sbcast.env.insert(*found);
        }
        in_flight_.push_back({spawn(sbcast), std::move(output), Clock::now(), end});
    }

    /// Whether every node has it.
    bool await_oldest() {
        Flight flight = std::move(in_flight_.front());
        in_flight_.pop_front();
        const auto status = flight.sbcast.wait(Deadline::after(patience_));
        has_arrived_here_ = has_arrived_here_ || !parallax::list_directory(inbox_).empty();
        empty_inbox(inbox_);
        if (!status) {
            // The other nodes have stopped waiting by now.
            throw Error("sbcast took too long");
        }
        settled_ = flight.end;
        // Large parcels cost less, but each must arrive well within the nodes' patience.
        const auto time = Clock::now() - flight.start;
        if (time < patience_ / 4) {
            parcel_size_ = std::min(2 * parcel_size_, max_parcel_size);
        } else if (time > patience_ / 2) {
            parcel_size_ = std::max(parcel_size_ / 2, first_parcel_size / 2);
        }
        if (status != 0) {
            complaint_ = trim(read_tail(flight.output.get(), 500));
            has_failures_ = true;
            // A node with no inbox refuses at once. A dead one would hold up every further parcel.
            has_dead_node_ = has_dead_node_ || time > patience_ / 2;
        }
        return status == 0;
    }

    const join::Step& step_;
    const std::string& inbox_;
    const int orders_;
    const Settings settings_;
    const std::chrono::milliseconds patience_;
    const Clock::time_point start_ = Clock::now();
    parallax::fuse::Volume volume_;
    const Source source_;
    const Record record_;
    std::deque<Flight> in_flight_;
    /// Places in the record: the next to be sent, and the first whose sbcast has not ended.
    uint32_t next_ = 0;
    uint32_t settled_ = 0;
    uint64_t sent_ = 0;
    uint64_t parcel_size_ = first_parcel_size;
    unsigned started_ = 0;
    bool is_called_off_ = false;
    bool has_arrived_here_ = false;
    bool has_failures_ = false;
    bool has_dead_node_ = false;
    std::string complaint_;
};

}  // namespace

void send_broadcast(const join::Step& step, const ServerStarted& server, const std::string& inbox,
                    int orders) {
    try {
        char order = 0;
        if (read(orders, &order, 1) == 1 && order == say_nothing_comes) {
            Sender(step, server, inbox, orders).say_nothing_comes();
        } else if (order == start_sending) {
            const auto began = Clock::now();
            const uint64_t sent = Sender(step, server, inbox, orders).run();
            log::debug(fmt::format("broadcast {} to {} nodes in {} ms", human_size(sent),
                                   server.nodes, (Clock::now() - began) / 1ms));
        }
    } catch (const std::exception& error) {
        log::debug(std::string("the broadcast has failed, so each node reads the store: ") +
                   error.what());
    }
    remove_inbox(inbox);
}

}  // namespace brolga::runtime
