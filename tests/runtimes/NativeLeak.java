// Leaks direct buffers and Inflaters, whose memory comes from malloc.
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.zip.Inflater;

public class NativeLeak {
    static final List<Object> cache = new ArrayList<>();

    static void cacheUpload() {
        cache.add(ByteBuffer.allocateDirect(1 << 20));
    }

    static void openArchive() {
        cache.add(new Inflater());
    }

    public static void main(String[] arguments) {
        for (int index = 0; index < 100; index++)
            cacheUpload();
        for (int index = 0; index < 8000; index++)
            openArchive();
    }
}
