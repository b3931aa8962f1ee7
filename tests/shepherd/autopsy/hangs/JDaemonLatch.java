import java.util.concurrent.*;
public class JDaemonLatch {
    static final CountDownLatch shutdown = new CountDownLatch(1);
    static void awaitShutdown() {
        try { shutdown.await(); } catch (InterruptedException e) {} // INNOCENT
    }
    public static void main(String[] args) throws Exception {
        Thread hook = new Thread(JDaemonLatch::awaitShutdown, "lifecycle");
        hook.setDaemon(true);
        hook.start();
        CountDownLatch done = new CountDownLatch(4);
        ExecutorService pool = Executors.newFixedThreadPool(2);
        for (int i = 0; i < 4; i++) { int n = i; pool.submit(() -> { System.out.println(8 / n); done.countDown(); }); }
        done.await(); // CAUSE
    }
}
// NAMES: latch
