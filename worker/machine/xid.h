/* What the NVIDIA driver's error codes (XIDs) say about a GPU. */
#pragma once

enum xid_class {
    XID_APPLICATION, /* The program's doing. */
    XID_SURVIVABLE,  /* The hardware's doing, but the GPU can go on. */
    XID_HARDWARE,    /* The GPU must be reset or replaced. */
    XID_UNLISTED,
};

struct xid_meaning {
    enum xid_class class;
    const char *description;
};

struct xid_meaning xid_look_up(unsigned long long xid);
