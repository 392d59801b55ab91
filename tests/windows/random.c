// The one function of bcryptprimitives.dll that Rust needs, for a Wine that lacks the library.

#include <windows.h>

#include <ntsecapi.h>

BOOL WINAPI ProcessPrng(PBYTE bytes, SIZE_T length) {
    return RtlGenRandom(bytes, (ULONG)length);
}
