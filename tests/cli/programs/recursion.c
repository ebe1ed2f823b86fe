#include "spin.h"
#include <stdlib.h>
OUT_OF_LINE void descend(int depth) { if (depth) descend(depth - 1); else SPIN(); }
int main(int count, char **words) { descend(atoi(words[count - 1])); return 0; }
