// Another Windows program that has a file open.
//
// `hold FILE ACCESS SHARE` opens the file with those two masks, says "held", and stays until it is killed.
// `probe FILE` tries to open it for writing until it is refused or the file is gone, and says which. It writes nothing.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>

static HANDLE open_existing(const char *path, DWORD access, DWORD share) {
    return CreateFileA(path, access, share, NULL, OPEN_EXISTING, 0, NULL);
}

static int hold(const char *path, DWORD access, DWORD share) {
    if (open_existing(path, access, share) == INVALID_HANDLE_VALUE) {
        return 1;
    }
    fprintf(stderr, "held\n");
    fflush(stderr);
    Sleep(INFINITE);
    return 0;
}

static int probe(const char *path) {
    fprintf(stderr, "probing\n");
    fflush(stderr);
    for (;;) {
        HANDLE file = open_existing(path, GENERIC_WRITE, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE);
        if (file == INVALID_HANDLE_VALUE) {
            printf(GetLastError() == ERROR_SHARING_VIOLATION ? "refused\n" : "gone\n");
            return 0;
        }
        CloseHandle(file);
        Sleep(20);
    }
}

int main(int count, char **words) {
    if (count == 5 && strcmp(words[1], "hold") == 0) {
        return hold(words[2], strtoul(words[3], NULL, 0), strtoul(words[4], NULL, 0));
    }
    if (count == 3 && strcmp(words[1], "probe") == 0) {
        return probe(words[2]);
    }
    return 2;
}
