"""A multiprocessing pool whose workers leak small objects. Arguments: task count, start method."""
import multiprocessing
import sys

seen = []


def count_words(task):
    text = " ".join(f"word-{task}-{i}" for i in range(5000))
    words = text.split()  # leak
    seen.append(words)
    return len(words)


if __name__ == "__main__":
    pool = multiprocessing.get_context(sys.argv[2]).Pool(2)
    print(sum(pool.map(count_words, range(int(sys.argv[1])), chunksize=1)))
    pool.close()
    pool.join()
