// Allocates blocks of unique sizes, and writes the stack that Java itself reports for each. Methods
// are meanwhile compiled and deoptimized, classes unloaded, and the heap collected.
//
// usage: java JavaStacks SECONDS MAX_SAMPLES OUTPUT MIN_SAMPLES; see java_stacks.py
import java.io.PrintWriter;
import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MethodType;
import java.lang.management.ManagementFactory;
import java.lang.reflect.Field;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.IntConsumer;

public class JavaStacks {
    static final long FIRST_SIZE = 3_000_000;
    static final int VIRTUAL_THREAD_COUNT = 3, MAX_DEPTH = 14, MAX_PENDING_COUNT = 2000;

    record Sample(long size, StackTraceElement[] stack) {}

    static final AtomicLong sampleCount = new AtomicLong();
    static final Queue<Sample> pendingSamples = new ConcurrentLinkedQueue<>();
    static final Map<String, Integer> frameIds = new HashMap<>();
    static final Object[] retainedArrays = new Object[512];
    static sun.misc.Unsafe unsafe;
    static MethodHandle descendHandle;
    static PrintWriter output;
    static long startNanos, durationNanos, maxSamples, minSamples;
    static volatile IntConsumer plugin;
    static volatile long writtenCount;
    static volatile int rareBranch = -1;

    // The template of the classes that are loaded, each under a new name, and then unloaded.
    public static class Plugin0000000 implements IntConsumer {
        public void accept(int depth) {
            descend(depth);
        }
    }

    static class PluginLoader extends ClassLoader {
        IntConsumer loadPlugin(byte[] template, int number) throws Exception {
            String text = new String(template, StandardCharsets.ISO_8859_1);
            byte[] bytes = text.replace("Plugin0000000", String.format("Plugin%07d", number))
                               .getBytes(StandardCharsets.ISO_8859_1);
            return (IntConsumer)defineClass(null, bytes, 0, bytes.length).getConstructor().newInstance();
        }
    }

    // Takes no lock: with one carrier, virtual threads can keep the main thread from a monitor.
    static void queueSample(long size, long address, StackTraceElement[] stack) {
        unsafe.freeMemory(address);
        pendingSamples.add(new Sample(size, stack));
    }

    static void writeSamples() {
        for (Sample sample; (sample = pendingSamples.poll()) != null;) {
            StringBuilder line = new StringBuilder("sample " + sample.size);
            for (int index = sample.stack.length - 1; index > 0; index--) {
                StackTraceElement frame = sample.stack[index];
                String name = frame.getClassName() + "." + frame.getMethodName() + " " + Math.max(frame.getLineNumber(), 0);
                if (frameIds.putIfAbsent(name, frameIds.size()) == null)
                    output.println("frame " + name);
                line.append(' ').append(frameIds.get(name));
            }
            output.println(line);
            writtenCount++;
        }
    }

    // Most calls take no sample if that would exceed the limit, but still make their callers hot.
    static void takeSample() {
        if (sampleCount.get() > maxSamples * (double)(System.nanoTime() - startNanos) / durationNanos
            || sampleCount.get() > writtenCount + MAX_PENDING_COUNT)
            return;
        long size = FIRST_SIZE + 8 * sampleCount.getAndIncrement();
        queueSample(size, unsafe.allocateMemory(size), Thread.currentThread().getStackTrace());
    }

    static void passManyArguments(int depth, long a, long b, long c, long d, long e, long f, long g, double h) {
        descend(a + b + c + d + e + f + g > h ? depth : 0);
    }

    static void callThroughHandle(int depth) {
        try {
            descendHandle.invokeExact(depth);
        } catch (Throwable error) {
            throw new IllegalStateException(error);
        }
    }

    static void catchException(int depth) {
        try {
            retainedArrays[depth].hashCode();
            throw new IllegalArgumentException();
        } catch (RuntimeException exception) {
            descend(depth);
        }
    }

    public static void descend(int depth) {
        ThreadLocalRandom random = ThreadLocalRandom.current();
        if (depth-- <= 0) {
            takeSample();
            if (random.nextInt(4) == 0)
                Thread.yield(); // unmounts a virtual thread, whose frames move to the heap
            takeSample();
            return;
        }
        retainedArrays[random.nextInt(retainedArrays.length)] = new byte[random.nextInt(4000)];
        int choice = random.nextInt(8);
        if (choice == rareBranch)
            ((IntConsumer)JavaStacks::catchException).accept(depth);
        else if (choice < 2)
            plugin.accept(depth); // each new class deoptimizes the frames that inlined this call
        else if (choice == 2)
            passManyArguments(depth, 1, 2, 3, 4, 5, 6, choice, 0.5);
        else if (choice == 3)
            callThroughHandle(depth);
        else if (choice == 4)
            List.of(depth).forEach(remaining -> descend(remaining));
        else
            descend(depth);
        if (random.nextInt(8) == 0)
            takeSample();
    }

    static boolean isRunning() {
        return System.nanoTime() - startNanos < durationNanos || sampleCount.get() < minSamples;
    }

    static void runWorker() {
        while (isRunning())
            descend(ThreadLocalRandom.current().nextInt(MAX_DEPTH));
    }

    static List<Thread> startWorkers() throws Exception {
        List<Thread> threads = new ArrayList<>(List.of(new Thread(JavaStacks::runWorker)));
        threads.get(0).start();
        for (int index = 0; Runtime.version().feature() >= 21 && index < VIRTUAL_THREAD_COUNT; index++)
            threads.add((Thread)Thread.class.getMethod("startVirtualThread", Runnable.class)
                            .invoke(null, (Runnable)JavaStacks::runWorker));
        return threads;
    }

    public static void main(String[] arguments) throws Exception {
        Field field = sun.misc.Unsafe.class.getDeclaredField("theUnsafe");
        field.setAccessible(true);
        unsafe = (sun.misc.Unsafe)field.get(null);
        descendHandle = MethodHandles.lookup().findStatic(JavaStacks.class, "descend", MethodType.methodType(void.class, int.class));
        byte[] template = JavaStacks.class.getResourceAsStream("JavaStacks$Plugin0000000.class").readAllBytes();
        plugin = new PluginLoader().loadPlugin(template, 1);
        output = new PrintWriter(arguments[2]);
        maxSamples = Long.parseLong(arguments[1]);
        minSamples = Long.parseLong(arguments[3]);
        durationNanos = (long)(Double.parseDouble(arguments[0]) * 1e9);
        startNanos = System.nanoTime();
        List<Thread> threads = startWorkers();
        for (int round = 2; isRunning(); round++) {
            Thread.sleep(round % 32 == 0 ? 500 : 10);
            writeSamples();
            plugin = new PluginLoader().loadPlugin(template, round);
            rareBranch = round % 64 > 60 ? 7 : -1;
            // Reflection passes through native frames, and back into Java.
            JavaStacks.class.getMethod("descend", int.class).invoke(null, 3);
            if (round % 16 == 0)
                System.gc();
        }
        for (Thread thread : threads)
            thread.join();
        writeSamples();
        output.close();
        long unloadedCount = ManagementFactory.getClassLoadingMXBean().getUnloadedClassCount();
        System.out.printf("Java %s: %d collections, %d classes unloaded%n", Runtime.version(),
                          ManagementFactory.getGarbageCollectorMXBeans().stream().mapToLong(bean -> bean.getCollectionCount()).sum(),
                          unloadedCount);
        if (durationNanos >= 30e9 && unloadedCount == 0)
            throw new IllegalStateException("no class was unloaded: the main thread made no progress");
    }
}
