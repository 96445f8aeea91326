/* A library whose constructor calls the program, as a plug-in does to register itself. */
void register_plugin(void);

__attribute__((constructor)) static void start(void)
{
    register_plugin();
}
