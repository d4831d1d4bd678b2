#pragma once

#include <atomic>
#include <chrono>

#include "base/error.hpp"

namespace brolga::parallax {

/// The image does not exist, at least not yet.
class ImageNotFound : public Error {
public:
    using Error::Error;
};

/// The registry refuses these credentials. Many also say so of a repository that does not exist.
class AccessDenied : public Error {
public:
    using Error::Error;
};

/// policy.json or the site forbids the image.
class Rejected : public Error {
public:
    using Error::Error;
};

/// No usable answer came from the registry; a later attempt may succeed.
class Unreachable : public Error {
public:
    using Error::Error;
};

/// A fault in what is being converted. Whoever knows which layer or file that is adds its name.
class BadInput : public Error {
public:
    using Error::Error;
};

class Cancelled : public Error {
public:
    Cancelled() : Error("the conversion was interrupted") {}
};

/// Set by a signal handler. Imports and waits then throw Cancelled, and clean up as they unwind.
inline std::atomic<bool> interrupted{false};

void throw_if_interrupted();
/// Sleeps, unless `interrupted` or `also` is set meanwhile: then it throws Cancelled.
void pause_for(std::chrono::milliseconds time, const std::atomic<bool>* also = nullptr);

}  // namespace brolga::parallax
