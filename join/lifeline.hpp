#pragma once

#include <vector>

#include "base/fd.hpp"

namespace brolga::join {

/// Ties a step's helper to slurmstepd, which learns all that it needs from the state of a socket,
/// and so reads nothing that the user wrote. It is made before the tasks are forked.
class Lifeline {
public:
    /// With `saves`, there is a second socket, on which a task asks the helper for the save.
    explicit Lifeline(bool saves);

    // In a task.

    /// Closes slurmstepd's end, so that the helper sees slurmstepd die.
    void leave();
    /// The helper's ends of the lifeline and of the second socket. Only one task can have them.
    std::vector<Fd> take_helpers_ends();
    /// The tasks' end of the second socket, or -1.
    int saver() const { return saver_.get(); }

    // In slurmstepd.

    /// Asks the helper to stop, and waits until it has ended: until `extended` if it asks for time.
    void stop_helper(Deadline deadline, Deadline extended) const;
    /// Whether a helper was started, and has not said that it is done.
    bool helper_was_cut_short() const;

private:
    bool helper_was_started() const;

    Fd ours_;
    Fd saver_;
    /// The helper's ends wait here, in a message of slurmstepd's own, so that they close when the
    /// helper dies. slurmstepd could not close copies later: with contain_spank, its callbacks run
    /// in a process that has other descriptors.
    Fd parcel_;
};

// In the helper, with its end. slurmstepd counts the bytes that these send, and reads none.

/// For when it has the step's files to keep. Once at most.
void ask_for_time(int lifeline);
/// Its last act.
void say_done(int lifeline);

}  // namespace brolga::join
