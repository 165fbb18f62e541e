// A queue whose items carry their own links, so that adding or removing any is quick and cannot fail.
#pragma once

#include <cstddef>

namespace metaroce::engine {

template <class T>
class Queue {
 public:
  class Node {
   public:
    explicit Node(T* item) : item_(item) {}
    Node(const Node&) = delete;
    Node& operator=(const Node&) = delete;

    bool is_queued() const { return next_ != this; }

   private:
    friend class Queue;

    T* const item_;
    Node* previous_ = this;
    Node* next_ = this;
  };

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  // Null if it is empty.
  T* front() const { return ends_.next_->item_; }

  // Each does nothing if it is so already. A node belongs to one queue at a time.
  void push(Node& node) {
    if (node.is_queued()) return;
    node.previous_ = ends_.previous_;
    node.next_ = &ends_;
    ends_.previous_ = node.previous_->next_ = &node;
    ++size_;
  }
  void remove(Node& node) {
    if (!node.is_queued()) return;
    node.previous_->next_ = node.next_;
    node.next_->previous_ = node.previous_;
    node.previous_ = node.next_ = &node;
    --size_;
  }

 private:
  Node ends_{nullptr};
  size_t size_ = 0;
};

}  // namespace metaroce::engine
