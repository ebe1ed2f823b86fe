// Instantiates templates whose names have packs, lambdas, expressions and pointers to members.
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <variant>

struct Shape {
    int area(int scale) const { return scale; }
    template <class T> operator T *() const { return nullptr; }
};

template <class T, class... Rest> auto sum(const T &first, Rest &&...rest) -> decltype((first + ... + rest)) {
    return (first + ... + rest);
}

template <class T, unsigned long N> T (&same(T (&array)[N]))[N] { return array; }

int main(int count, char **) {
    std::map<std::string, std::shared_ptr<Shape>> shapes;
    shapes.emplace("square", std::make_shared<Shape>());
    std::function<int(int)> area = std::bind(&Shape::area, shapes["square"], std::placeholders::_1);
    std::variant<int, double> number = area(count);
    int sides[] = {1, 2};
    long *nothing = Shape();
    auto total = [](auto... parts) { return sum(parts...); };
    return std::visit([](auto value) { return int(value); }, number) + std::apply(total, std::tuple(1, 2.5, 'c')) +
           same(sides)[0] + !nothing;
}
