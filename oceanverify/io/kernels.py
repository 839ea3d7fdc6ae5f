"""The loop that every large file of points passes through."""

import numpy as np

from oceanverify.compiled import kernel


@kernel
def share_a_place(time: np.ndarray, latitude: np.ndarray, longitude: np.ndarray) -> bool:
    """Whether two samples have one time and position, by a hash table of their numbers.

    If the times are in order, the table need only hold the samples of one time, and fits in cache.
    """
    are_in_order, longest, first = True, 1, 0
    for i in range(1, time.size):
        are_in_order &= time[i] >= time[i - 1]
        first = first if time[i] == time[i - 1] else i
        longest = max(longest, i + 1 - first)
    bits = 12
    while 1 << bits < 3 * (longest if are_in_order else time.size):
        bits += 1
    table, first = np.full(1 << bits, -1, np.int32), 0
    for i in range(time.size):
        if are_in_order and time[i] != time[first]:
            first = i  # the entries of earlier times now count as empty
        if np.isnan(latitude[i] + longitude[i]):
            continue
        key = time[i] ^ (np.int64(latitude[i] * 2**24) << 32) ^ np.int64(longitude[i] * 2**22)
        key = (key ^ (key >> 29)) * 0x2545F4914F6CDD1D
        slot = (key >> (64 - bits)) & (table.size - 1)
        while table[slot] >= first:
            j = table[slot]
            if time[j] == time[i] and latitude[j] == latitude[i] and longitude[j] == longitude[i]:
                return True
            slot = (slot + 1) & (table.size - 1)
        table[slot] = i
    return False
