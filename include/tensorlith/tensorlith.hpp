// Owning handles for C++11 and later. The calls are those of the C headers.
//
//     tl::array array;
//     tl::check(tl_array_open("scan.zarr", nullptr, array.out(), tl::err()));
//     tl::buffer values;
//     tl::check(tl_array_read_new(array, TL_ORDER_C, values.out(), tl::err()));
#ifndef TENSORLITH_TENSORLITH_HPP
#define TENSORLITH_TENSORLITH_HPP

#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>

#include "tensorlith/tensorlith.h"

namespace tl
{

// what() is such as "NOT_FOUND: ...".
class error : public std::runtime_error
{
  public:
    explicit error(const tl_error &cause)
        : std::runtime_error(std::string(tl_code_name(cause.code)) + ": " + cause.message),
          code(cause.code), os_error(cause.os_error)
    {
    }

    tl_code code;
    int os_error;
};

// The calling thread's error object, for the `err` argument of a call inside check().
inline tl_error *err() noexcept
{
    static thread_local tl_error last;
    return &last;
}

// Throws tl::error if a call that was given err() has failed.
inline void check(tl_code code)
{
    if (code != TL_OK) throw error(*err());
}

// Owns one reference, or nothing. It converts to the pointer, so the C calls take it as it is.
template <class T, class Traits> class handle
{
  public:
    handle() noexcept = default;

    // Takes over a reference that is yours, such as a returned future.
    explicit handle(T *owned) noexcept : pointer(owned)
    {
    }

    // Takes a new reference to what is only borrowed, such as a future's value.
    static handle retain(T *borrowed) noexcept
    {
        return handle(borrowed ? Traits::retain(borrowed) : nullptr);
    }

    // Copying compiles only for the handles that count references.
    handle(const handle &other) noexcept : handle(retain(other.pointer))
    {
    }
    handle(handle &&other) noexcept : pointer(other.release())
    {
    }

    handle &operator=(handle other) noexcept
    {
        std::swap(pointer, other.pointer);
        return *this;
    }

    ~handle()
    {
        Traits::release(pointer);
    }

    T *get() const noexcept
    {
        return pointer;
    }
    T *operator->() const noexcept
    {
        return pointer;
    }
    operator T *() const noexcept
    {
        return pointer;
    }

    // Hands the reference to the caller.
    T *release() noexcept
    {
        T *owned = pointer;
        pointer = nullptr;
        return owned;
    }

    // For an `out` argument. What was held is released at the end of the statement, so the same
    // handle may also be an input of the call. If the call fails, the handle is empty.
    class receiver
    {
      public:
        explicit receiver(handle &into) noexcept : target(&into)
        {
        }
        receiver(receiver &&other) noexcept : target(other.target)
        {
            other.target = nullptr;
        }
        ~receiver()
        {
            if (target) *target = handle(received);
        }
        operator T **() noexcept
        {
            return &received;
        }

      private:
        handle *target;
        T *received = nullptr;
    };
    receiver out() noexcept
    {
        return receiver(*this);
    }

  private:
    T *pointer = nullptr;
};

namespace detail
{
template <class T, void (*Release)(T *)> struct unique {
    static void release(T *pointer) noexcept
    {
        Release(pointer);
    }
};

template <class T, void (*Release)(T *), class Retain, Retain Function>
struct shared : unique<T, Release> {
    static T *retain(T *pointer) noexcept
    {
        return Function(pointer);
    }
};

struct buffer {
    static void release(tl_buffer *pointer) noexcept
    {
        tl_buffer_destroy(pointer);
    }
};

// The getter of each type that a future can give.
template <class T> struct result;
#define TL_RESULT(type, getter)                                                                    \
    template <> struct result<type> {                                                              \
        static type *get(tl_future *work)                                                          \
        {                                                                                          \
            return const_cast<type *>(getter(work, err()));                                        \
        }                                                                                          \
    }
TL_RESULT(char, tl_future_text);
TL_RESULT(tl_array, tl_future_array);
TL_RESULT(tl_buffer, tl_future_buffer);
TL_RESULT(tl_checkpoint, tl_future_checkpoint);
TL_RESULT(tl_group, tl_future_group);
TL_RESULT(tl_key_list, tl_future_key_list);
TL_RESULT(tl_member, tl_future_member);
TL_RESULT(tl_value, tl_future_kv_value);
TL_RESULT(unsigned, tl_future_flags);
#undef TL_RESULT
} // namespace detail

#define TL_SHARED_HANDLE(name)                                                                     \
    using name =                                                                                   \
        handle<tl_##name, detail::shared<tl_##name, tl_##name##_release,                           \
                                         decltype(&tl_##name##_retain), tl_##name##_retain>>
TL_SHARED_HANDLE(array);
TL_SHARED_HANDLE(context);
TL_SHARED_HANDLE(future);
TL_SHARED_HANDLE(group);
TL_SHARED_HANDLE(kvstore);
TL_SHARED_HANDLE(transaction);
TL_SHARED_HANDLE(transform);
#undef TL_SHARED_HANDLE

using batch = handle<tl_batch, detail::unique<tl_batch, tl_batch_release>>;
using buffer = handle<tl_buffer, detail::buffer>;
using checkpoint = handle<tl_checkpoint, detail::unique<tl_checkpoint, tl_checkpoint_release>>;
using key_list = handle<tl_key_list, detail::unique<tl_key_list, tl_key_list_release>>;
using report = handle<tl_report, detail::unique<tl_report, tl_report_release>>;
using string = handle<tl_string, detail::unique<tl_string, tl_string_release>>;
using text = handle<char, detail::unique<char, tl_free>>;
using value = handle<tl_value, detail::unique<tl_value, tl_value_release>>;

// Waits for a future, and throws if it failed.
inline void wait(const future &work)
{
    check(tl_future_result(work, err()));
}

// The same for a future with a value of type T, which lives as long as the future. That is why it
// takes no temporary. A value of another type throws too.
template <class T> T &await(const future &work)
{
    T *given = detail::result<typename std::remove_const<T>::type>::get(work);
    if (!given) throw error(*err());
    return *given;
}
template <class T> T &await(future &&) = delete;

} // namespace tl

#endif
