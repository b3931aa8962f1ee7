import java.util.concurrent.*;
public class JLatch {
    static final BlockingQueue<Integer> results = new ArrayBlockingQueue<>(1);
    static void load(CountDownLatch loaded) {
        try {
            for (int n = 0; n < 3; n++) results.put(n); // CAUSE
        } catch (InterruptedException e) {}
        loaded.countDown();
    }
    public static void main(String[] args) throws Exception {
        CountDownLatch loaded = new CountDownLatch(1);
        new Thread(() -> load(loaded), "loader").start();
        loaded.await();
    }
}
// NAMES: loader
