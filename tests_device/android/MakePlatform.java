import java.io.BufferedOutputStream;
import java.io.IOException;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.TreeMap;
import java.util.zip.ZipEntry;
import java.util.zip.ZipFile;
import java.util.zip.ZipOutputStream;
import org.objectweb.asm.ClassReader;
import org.objectweb.asm.ClassVisitor;
import org.objectweb.asm.ClassWriter;
import org.objectweb.asm.FieldVisitor;
import org.objectweb.asm.MethodVisitor;
import org.objectweb.asm.Opcodes;

/**
 * Writes the two jars of an SDK platform, from Robolectric's copy of the Android framework and this
 * JDK's own classes: `MakePlatform android-all.jar FOLDER`. Unlike the real ones, they hold hidden APIs.
 */
class MakePlatform implements Opcodes {
    private static final String CLASSES = "(android|com/android/internal|dalvik|libcore|javax/microedition|org/(json|xmlpull))/.*\\.class";
    private static final String[] MODULES = {"java.base", "java.logging"};
    private static final int VISIBLE = ACC_PUBLIC | ACC_PROTECTED;
    private static final String RESOURCES = "resources\\.arsc|AndroidManifest\\.xml";

    public static void main(String[] arguments) throws IOException {
        Path folder = Path.of(arguments[1]);
        Map<String, byte[]> entries = new TreeMap<>();
        for (String module : MODULES) {
            Path root = Path.of(URI.create("jrt:/" + module));
            try (var files = Files.walk(root)) {
                for (Path file : files.toList()) {
                    String name = root.relativize(file).toString();
                    if (name.matches("javax?/.*\\.class")) entries.put(name, stub(Files.readAllBytes(file)));
                }
            }
        }
        write(entries, folder.resolve("core-for-system-modules.jar"));
        try (var framework = new ZipFile(arguments[0])) {
            for (ZipEntry entry : framework.stream().toList()) {
                String name = entry.getName();
                boolean isClass = name.matches(CLASSES) && !name.matches(".*\\$(\\d|\\$).*");
                if (!isClass && !name.matches(RESOURCES)) continue;
                byte[] content = framework.getInputStream(entry).readAllBytes();
                entries.put(name, isClass ? stub(content) : content);
            }
        }
        write(entries, folder.resolve("android.jar"));
    }

    private static void write(Map<String, byte[]> entries, Path jar) throws IOException {
        try (var zip = new ZipOutputStream(new BufferedOutputStream(Files.newOutputStream(jar)))) {
            zip.setLevel(1);
            for (var entry : entries.entrySet()) {
                zip.putNextEntry(new ZipEntry(entry.getKey()));
                zip.write(entry.getValue());
            }
        }
    }

    /** The class with only its visible members. Each method throws, as the Android plugin expects. */
    private static byte[] stub(byte[] code) {
        var writer = new ClassWriter(ClassWriter.COMPUTE_MAXS);
        new ClassReader(code).accept(new ClassVisitor(ASM9, writer) {
            private String parent;

            @Override
            public void visit(int version, int access, String name, String signature, String parent, String[] interfaces) {
                this.parent = parent;
                super.visit(V17, access, name, signature, parent, interfaces);
            }

            @Override
            public FieldVisitor visitField(int access, String name, String type, String signature, Object value) {
                return (access & VISIBLE) == 0 ? null : super.visitField(access, name, type, signature, value);
            }

            @Override
            public MethodVisitor visitMethod(int access, String name, String type, String signature, String[] exceptions) {
                if ((access & VISIBLE) == 0) return null;
                MethodVisitor method = super.visitMethod(access, name, type, signature, exceptions);
                if ((access & (ACC_ABSTRACT | ACC_NATIVE)) != 0) return method;
                if (name.equals("<init>") && parent != null) {
                    method.visitVarInsn(ALOAD, 0);
                    method.visitMethodInsn(INVOKESPECIAL, parent, "<init>", "()V", false);
                }
                method.visitTypeInsn(NEW, "java/lang/RuntimeException");
                method.visitInsn(DUP);
                method.visitLdcInsn("Stub!");
                method.visitMethodInsn(INVOKESPECIAL, "java/lang/RuntimeException", "<init>", "(Ljava/lang/String;)V", false);
                method.visitInsn(ATHROW);
                method.visitMaxs(0, 0);
                return method;
            }
        }, ClassReader.SKIP_CODE | ClassReader.SKIP_DEBUG);
        return writer.toByteArray();
    }
}
