public class JPool { public static void main(String[] a) {
  java.util.concurrent.Executors.newFixedThreadPool(1).submit(() -> {}); // never shut down
  System.out.println("BUILD OK"); } }
// NAMES: pool-1-thread-1 | non-daemon
