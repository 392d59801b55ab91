// Runs the aarch64 binary under QEMU, on a Cortex-A53: the oldest kind of core in ARM NAS boxes.
//
// .ci/platforms defines QEMU and BINARY, and gives the result to the tests as the program to start. A shell script
// would not do, since some tests start the program through a descriptor that closes at exec.

#include <stdio.h>
#include <unistd.h>

int main(int count, char **words) {
    char *command[count + 4];
    command[0] = QEMU;
    command[1] = "-cpu";
    command[2] = "cortex-a53";
    command[3] = BINARY;
    // This also copies the null pointer that ends the list.
    for (int index = 1; index <= count; index++) {
        command[index + 3] = words[index];
    }
    execv(QEMU, command);
    perror(QEMU);
    return 127;
}
